from pathlib import Path

from agent.runtime import cri
from tests.rig import host


def test_the_compiled_messages_are_those_of_the_proto_file(tmp_path):
    host.need("protobuf-compiler")
    folder, fresh = Path(cri.__file__).parent, tmp_path / "cri.binpb"
    host.run("protoc", f"--proto_path={folder}", f"--descriptor_set_out={fresh}", "cri.proto")
    assert fresh.read_bytes() == (folder / "cri.binpb").read_bytes(), "run `make cri`"
