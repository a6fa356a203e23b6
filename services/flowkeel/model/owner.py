"""Who a run or a decision belongs to, in OpenWOP's shapes. The results are shared: never change one."""

from functools import lru_cache

from flowkeel.model.values import JsonObject


def subject_of(tenant: str, principal: str) -> JsonObject:
    return {
        "issuer": "urn:flowkeel:api-key",
        "subjectId": principal or "anonymous",
        "tenant": tenant,
        "lane": "api-key",
        "kind": "user",
    }


@lru_cache(maxsize=1024)
def owner_of(tenant: str, principal: str) -> JsonObject:
    return {"tenant": tenant, "subject": subject_of(tenant, principal)}
