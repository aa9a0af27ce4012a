"""A PLC's stand-in: a real asyncua server on loopback, in a process of its own.

python -m tests.support.opcua_server PORT [FOLDER OF CERTIFICATES]
"""

import asyncio
import sys

from asyncua import Server, ua
from asyncua.crypto.permission_rules import User, UserRole

VARIABLES = {
    "PV": (60.0, ua.VariantType.Double),
    "SP": (65.0, ua.VariantType.Double),
    "OP": (40.0, ua.VariantType.Float),
    "CMD": (-1.0, ua.VariantType.Float),
    "POS": (41.0, ua.VariantType.Float),
    "ENABLE": (True, ua.VariantType.Boolean),
    "BEAT": (0, ua.VariantType.Int16),
}


class OneUser:
    def get_user(self, _, username=None, password=None, certificate=None):
        return User(role=UserRole.User) if (username, password) in [("operator", "s3cret"), (None, None)] else None


async def serve(port, folder=None):
    server = Server(user_manager=OneUser())
    await server.init()
    server.set_endpoint(f"opc.tcp://127.0.0.1:{port}")
    policy = ua.SecurityPolicyType.Basic256Sha256_SignAndEncrypt if folder else ua.SecurityPolicyType.NoSecurity
    server.set_security_policy([policy])
    if folder:
        await server.set_application_uri("urn:test:server")
        await server.load_certificate(f"{folder}/server.der")
        await server.load_private_key(f"{folder}/server.pem")
    await server.register_namespace("plant")
    for name, (value, kind) in VARIABLES.items():
        node = await server.nodes.objects.add_variable(f"ns=2;s={name}", f"2:{name}", ua.Variant(value, kind))
        await node.set_writable()
    async with server:
        print("ready", flush=True)
        await asyncio.Event().wait()


if __name__ == "__main__":
    asyncio.run(serve(*sys.argv[1:]))
