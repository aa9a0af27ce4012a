"""A session with the server, in terms of numbers."""

import contextlib
import math
import os
from collections.abc import AsyncIterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from asyncua import Client, ua
from asyncua.crypto import security_policies, uacrypto
from cryptography import x509

from slowloop.contract.errors import UsageError
from slowloop.contract.settings.opcua import OpcUaSettings, SecuritySettings

PASSWORD, KEY_PASSWORD = "SLOWLOOP_OPCUA_PASSWORD", "SLOWLOOP_OPCUA_KEY_PASSWORD"
LOST = (OSError, TimeoutError, ua.UaError)
_SERVER_CLOCK = "i=2258"  # The standard node Server.ServerStatus.CurrentTime.
_FLOATS = (ua.VariantType.Float, ua.VariantType.Double)
_REFUSALS = (
    ua.StatusCodes.BadUserAccessDenied,
    ua.StatusCodes.BadIdentityTokenRejected,
    ua.StatusCodes.BadIdentityTokenInvalid,
    ua.StatusCodes.BadNotWritable,
    ua.StatusCodes.BadTypeMismatch,
)


@dataclass(frozen=True)
class Reading:
    value: float  # NaN unless it is a number of good quality.
    age: float  # In seconds, by the server's own clock.


class Nodes:
    def __init__(self, client: Client) -> None:
        self._client = client
        self._types: dict[str, Any] = {}

    async def require(self, names: Sequence[str]) -> None:
        for name in names:
            try:
                self._types[name] = await self._client.get_node(name).read_data_type_as_variant_type()
            except (ua.UaStringParsingError, ua.uaerrors.BadNodeIdUnknown, ua.uaerrors.BadAttributeIdInvalid):
                raise UsageError(f"opcua: the server has no variable {name!r}. Write it as in ns=2;s=TT101.") from None

    async def read(self, names: Sequence[str]) -> dict[str, Reading]:
        wanted = [self._client.get_node(name) for name in (*names, _SERVER_CLOCK)]
        *values, clock = await self._client.read_attributes(wanted)
        return {name: _reading(value, clock) for name, value in zip(names, values, strict=True)}

    async def write(self, names: Sequence[str], values: Sequence[float]) -> None:
        """Each in its node's own type, and with no timestamp, since many PLCs refuse a write that has one."""
        typed = [ua.DataValue(_variant(value, self._types[name])) for name, value in zip(names, values, strict=True)]
        await self._client.write_values([self._client.get_node(name) for name in names], typed)


@contextlib.asynccontextmanager
async def session(settings: OpcUaSettings) -> AsyncIterator[Nodes]:
    """Raises one of LOST for what trying again may cure, and UsageError for the rest."""
    client = Client(settings.url)
    if settings.security:
        await _secure(client, settings.security)
    if settings.user:
        if PASSWORD not in os.environ:
            raise UsageError(f"opcua.user is set, so put the password into the environment variable {PASSWORD}.")
        client.set_user(settings.user)
        client.set_password(os.environ[PASSWORD])
    try:
        await client.connect()
        yield Nodes(client)
    except ua.UaStatusCodeError as error:
        if error.code in _REFUSALS:
            raise UsageError(f"{settings.url} refused: {error} Check the user, the password and the nodes.") from None
        raise
    finally:
        with contextlib.suppress(*LOST):
            await client.disconnect()


async def _secure(client: Client, security: SecuritySettings) -> None:
    try:
        # A server checks the client's name against the one in its certificate.
        extensions = (await uacrypto.load_certificate(Path(security.certificate))).extensions
        names = extensions.get_extension_for_class(x509.SubjectAlternativeName).value
        client.application_uri = names.get_values_for_type(x509.UniformResourceIdentifier)[0]
        await client.set_security(
            getattr(security_policies, f"SecurityPolicy{security.policy}"),
            security.certificate,
            security.private_key,
            os.environ.get(KEY_PASSWORD),
            security.server_certificate,
            ua.MessageSecurityMode[security.mode],
        )
    except (OSError, ValueError, TypeError, IndexError, x509.ExtensionNotFound) as error:
        raise UsageError(
            f"opcua.security: a certificate or the key cannot be used ({error}). Files end in .pem or .der, the "
            f"client's certificate names an application URI, and a key's password goes into {KEY_PASSWORD}."
        ) from None


def _reading(found: Any, clock: Any) -> Reading:
    value, stamp = found.Value and found.Value.Value, found.SourceTimestamp or found.ServerTimestamp
    is_good = found.StatusCode.is_good() and isinstance(value, int | float)
    return Reading(float(value) if is_good else math.nan, (clock.Value.Value - stamp).total_seconds() if stamp else 0.0)


def _variant(value: float, kind: Any) -> Any:
    if kind == ua.VariantType.Boolean:
        return ua.Variant(bool(round(value) % 2), kind)
    return ua.Variant(float(value) if kind in _FLOATS else round(value), kind)
