"""One gRPC client for every server. It decodes nothing, so that it costs each of them the same."""

import re
import subprocess
from collections.abc import Iterator
from pathlib import Path

import grpc
from harness import write_temporary_file

GET_STATUS = "/tensorflow.WorkerService/GetStatus"
CREATE_SESSION = "/tensorflow.MasterService/CreateSession"
LIST_DEVICES = "/tensorflow.MasterService/ListDevices"
DEVICE_SERVICE = "/devd.v1.DeviceService/"


def encode_varint(value: int) -> bytes:
    return bytes([value]) if value < 128 else bytes([value & 127 | 128]) + encode_varint(value >> 7)


def encode_field(number: int, value: bytes | str) -> bytes:
    data = value.encode() if isinstance(value, str) else value
    return encode_varint(number << 3 | 2) + encode_varint(len(data)) + data


def encode_cluster_def(job: str, addresses: list[str]) -> bytes:
    tasks = (
        encode_field(2, b"\x08" + encode_varint(index) + encode_field(2, address))
        for index, address in enumerate(addresses)
    )
    return encode_field(1, encode_field(1, job) + b"".join(tasks))


def encode_session_request(master: str, job: str, workers: list[str]) -> bytes:
    """A CreateSessionRequest that sends a ClusterDef, with the master as its first task."""
    config = encode_field(14, encode_cluster_def(job, [master, *workers]))
    return encode_field(2, config) + encode_field(3, master)


def encode_frame(message: bytes) -> bytes:
    return b"\0" + len(message).to_bytes(4, "big") + message


class Client:
    def __init__(self, address: str, tls_directory: Path | None = None) -> None:
        options: list[tuple[str, object]] = [
            ("grpc.max_receive_message_length", -1),
            ("grpc.use_local_subchannel_pool", 1),
        ]
        if tls_directory:
            names = ["ca.crt", "tls.key", "tls.crt"]
            files = [(tls_directory / name).read_bytes() for name in names]
            options.append(("grpc.ssl_target_name_override", "devd"))
            credentials = grpc.ssl_channel_credentials(*files)
            self.channel = grpc.secure_channel(address, credentials, options)
        else:
            self.channel = grpc.insecure_channel(address, options)

    def call(self, method: str, request: bytes = b"") -> bytes:
        return b"".join(self.channel.unary_stream(method)(request, timeout=600))

    def open_watch(self, request: bytes = b"") -> Iterator[bytes]:
        method = self.channel.unary_stream(DEVICE_SERVICE + "WatchDevices")
        messages: Iterator[bytes] = method(request, timeout=600)
        return messages

    def create_session(self, request: bytes = b"") -> bytes:
        """Returns a request that lists the new session. Both have the handle in field 1."""
        response = self.call(CREATE_SESSION, request)
        return response[: 2 + response[1]]

    def list_in_new_session(self, expected_count: int, request: bytes = b"") -> None:
        device_count = self.call(LIST_DEVICES, self.create_session(request)).count(b"/device:")
        assert device_count == expected_count, (device_count, expected_count)


def generate_load(
    address: str, method: str, request: bytes, response_size: int, call_count: int, *flags: str
) -> None:
    """Makes the calls with h2load, and checks that each response had `response_size` bytes."""
    headers = ["-H", "content-type: application/grpc", "-H", "te: trailers"]
    body_file = write_temporary_file(encode_frame(request))
    command = ["h2load", "-n", str(call_count), "-d", body_file, *headers, *flags]
    output = subprocess.check_output([*command, f"http://{address}{method}"], text=True)
    assert re.findall(r"\((\d+)\) data", output) == [str(call_count * (response_size + 5))], output
