"""Addresses in Nomad's UI."""

from urllib.parse import quote

from nomad_ci.core.address import Address


def job_page(ui_url: str | None, job: Address) -> str:
    """Empty where the environment names no UI."""
    if not ui_url:
        return ""
    base = ui_url.rstrip("/").removesuffix("/ui")
    page = f"{base}/ui/jobs/{quote(job.id, safe='')}@{quote(job.namespace, safe='')}"
    if job.region == "global":
        return page
    return f"{page}?region={quote(job.region, safe='')}"
