"""The fields of CRI v1 that the agent uses. Protobuf skips the rest when it parses."""

from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

# name=number:type, with * for a repeated field. Enums are read as the integers that they are on
# the wire, and maps as their lists of pairs.
_FIELDS = {
    "Empty": "",
    "Pair": "key=1:string value=2:string",
    "State": "state=1:int32",
    "Filter": "state=2:State",
    "ListRequest": "filter=1:Filter",
    "Version": "runtime_name=2:string runtime_version=3:string",
    "Metadata": "name=1:string",
    "SandboxMetadata": "name=1:string uid=2:string namespace=3:string",
    "Sandbox": "id=1:string metadata=2:SandboxMetadata labels=5:*Pair annotations=6:*Pair",
    "Sandboxes": "items=1:*Sandbox",
    "Container": "id=1:string pod_sandbox_id=2:string metadata=3:Metadata image_ref=5:string "
    "labels=8:*Pair annotations=9:*Pair",
    "Containers": "containers=1:*Container",
    "StatusRequest": "id=1:string",
    "Network": "ip=1:string",
    "SandboxStatus": "network=5:Network",
    "SandboxStatusResponse": "status=1:SandboxStatus",
    "ContainerStatus": "state=3:int32 exit_code=7:int32",
    "ContainerStatusResponse": "status=1:ContainerStatus",
    "StopRequest": "container_id=1:string timeout=2:int64",
    "ExecRequest": "container_id=1:string cmd=2:*string timeout=3:int64",
    "ExecResponse": "exit_code=3:int32",
    "ImageSpec": "image=1:string",
    "ImageRequest": "image=1:ImageSpec verbose=2:bool",
    "ImageResponse": "info=2:*Pair",
}


def _build() -> dict[str, Any]:
    field = descriptor_pb2.FieldDescriptorProto
    file = descriptor_pb2.FileDescriptorProto(name="cri.proto", package="cri", syntax="proto3")
    for message, specs in _FIELDS.items():
        fields = file.message_type.add(name=message).field
        for spec in specs.split():
            name, number, kind = spec.replace("=", ":").split(":")
            label = field.LABEL_REPEATED if kind.startswith("*") else field.LABEL_OPTIONAL
            added, kind = fields.add(name=name, number=int(number), label=label), kind.lstrip("*")
            if kind in _FIELDS:
                added.type, added.type_name = field.TYPE_MESSAGE, f".cri.{kind}"
            else:
                added.type = field.Type.Value(f"TYPE_{kind.upper()}")
    pool = descriptor_pool.DescriptorPool()
    built = pool.AddSerializedFile(file.SerializeToString()).message_types_by_name
    return {name: message_factory.GetMessageClass(built[name]) for name in _FIELDS}


MESSAGES = _build()
