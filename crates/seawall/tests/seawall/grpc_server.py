"""A grpcio server whose one method does as its message says. It prints its port."""

import time
from concurrent.futures import ThreadPoolExecutor

import grpc


def do(message, context):
    if message == b"stream":
        for _ in range(14):
            yield b"news"
            time.sleep(0.2)
        return
    earlier = dict(context.invocation_metadata()).get("grpc-previous-rpc-attempts", "0")
    if int(earlier) < 2:
        wait = message.decode().removeprefix("push back ")
        context.set_trailing_metadata([("grpc-retry-pushback-ms", wait)])
        context.abort(grpc.StatusCode.UNAVAILABLE, f"after {earlier}")
    yield f"{earlier} {context.time_remaining()}".encode()


methods = {"Do": grpc.unary_stream_rpc_method_handler(do)}
server = grpc.server(ThreadPoolExecutor(4), [grpc.method_handlers_generic_handler("test.Echo", methods)])
port = server.add_insecure_port("127.0.0.1:0")
server.start()
print(port, flush=True)
server.wait_for_termination()
