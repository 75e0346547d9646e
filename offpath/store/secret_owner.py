"""Which tenant signs with the webhook secret that names no tenant. See lua/deliveries/secret_owner.lua."""

from typing import NamedTuple

from offpath.formats.blobs import BareUse
from offpath.settings import KEYLESS_TENANT, Settings
from offpath.store.channel import Channel


class SecretOwner(NamedTuple):
    tenant: str
    both: bool

    def use_by(self, tenant: str) -> BareUse:
        return tenant == self.tenant and ("both" if self.both else True)


async def settle_secret_owner(channel: Channel, settings: Settings) -> SecretOwner:
    request = {"tenants": sorted(set(settings.tenants_by_key.values())), "keyless_tenant": KEYLESS_TENANT}
    owner = await channel.ask("settle_secret_owner", request)
    return SecretOwner(owner["tenant"], bool(owner.get("both")))
