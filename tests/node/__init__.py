"""The packaged agent on a real node, judged by what its containers recorded."""
