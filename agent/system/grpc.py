"""Load a gRPC interface from its compiled .proto file."""

from pathlib import Path
from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool
from google.protobuf.message_factory import GetMessageClass


def load_methods(compiled: Path) -> dict[str, tuple[str, Any, Any]]:
    """Each method's path, request class and response class.

    protoc's Python output would tie the agent to one release of the protobuf library, and its
    descriptor set does not. `make protos` compiles it.
    """
    [file] = descriptor_pb2.FileDescriptorSet.FromString(compiled.read_bytes()).file
    loaded = descriptor_pool.DescriptorPool().AddSerializedFile(file.SerializeToString())
    return {
        method.name: (
            f"/{service.full_name}/{method.name}",
            GetMessageClass(method.input_type),
            GetMessageClass(method.output_type),
        )
        for service in loaded.services_by_name.values()
        for method in service.methods
    }
