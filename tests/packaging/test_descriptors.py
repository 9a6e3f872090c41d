import pytest

from tests.rig import host


@pytest.mark.parametrize("name", ["runtime/cri", "etcd/etcd"])
def test_the_compiled_messages_are_those_of_the_proto_file(tmp_path, name):
    host.need("protobuf-compiler")
    source, fresh = host.PROJECT / f"agent/{name}.proto", tmp_path / "fresh"
    host.run(
        "protoc", f"--proto_path={source.parent}", f"--descriptor_set_out={fresh}", source.name
    )
    assert fresh.read_bytes() == source.with_suffix(".binpb").read_bytes(), "run `make protos`"
