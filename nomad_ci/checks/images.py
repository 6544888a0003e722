"""Whether each new image exists, on the registries that `check_images` lists."""

import threading
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from nomad_ci.checks import image_reference
from nomad_ci.checks.image_reference import Reference
from nomad_ci.checks.model import Field, Finding, services_of, tasks_of
from nomad_ci.nomad.job import JobData
from nomad_ci.render.public_data import Hidden
from nomad_ci.secrecy import holds_secret

if TYPE_CHECKING:
    from nomad_ci.checks.registry import NoAnswer, Registry


class Images:
    """One run's questions to the registries. Each image is asked about once, however many jobs use it."""

    def __init__(self, registries: Sequence[str]) -> None:
        self._listed = {image_reference.canonical_host(host) for host in registries}
        self._registries: dict[str, Registry] = {}
        self._answers: dict[Reference, bool | NoAnswer] = {}
        self._turns = defaultdict[Reference, threading.Lock](threading.Lock)
        self._guard = threading.Lock()

    def findings(self, job: JobData, known: Collection[str] = ()) -> list[Finding]:
        """`known` are the images of the version that is deployed."""
        if not self._listed:
            return []
        deployed = set(map(image_reference.parse, known)) - {None}
        found = []
        for field, image in _images(job):
            is_new = image not in known and image_reference.parse(image) not in deployed
            if not is_new or image_reference.registry_of(image) not in self._listed:
                continue
            if finding := self._finding(image):
                found.append(replace(finding, field=field))
        return found

    def _finding(self, image: str) -> Finding | None:
        reference = image_reference.parse(image)
        if not reference:
            hint = "Write it as HOST/NAME:TAG, with the name in lower case and a tag that is not empty."
            return _not_checked(image, "that is not a valid name for an image", hint)
        answer = self._answer(reference)
        if not isinstance(answer, bool):
            return _not_checked(image, answer.reason, answer.hint)
        if answer:
            return None
        message = f"`{reference.registry}` has no image `{image}`, so a node cannot pull it to start the task"
        hint = "Correct the name or the tag, or push the image first."
        if "@" in image:
            hint = "Correct the name or the digest, or push the image first."
        elif reference.version == "latest" and not image.endswith(":latest"):
            hint = "With no tag, it is `latest` that is pulled. Name a tag, or push the image first."
        return Finding("missing-image", message, hint, ())

    def _answer(self, reference: Reference) -> "bool | NoAnswer":
        from nomad_ci.checks.registry import NoAnswer, Registry  # most runs are spared the network library

        with self._guard:
            turn = self._turns[reference]
            registry = self._registries.setdefault(reference.registry, Registry(reference.registry, self._listed))
        with turn:
            if reference not in self._answers:
                try:
                    self._answers[reference] = registry.has(reference)
                except NoAnswer as error:
                    self._answers[reference] = error
            return self._answers[reference]


def images_of(job: JobData) -> set[str]:
    """The images that a job pulls from a registry, as far as that is known before it is placed."""
    return {image for _, image in _images(job)}


def _images(job: JobData) -> Iterator[tuple[Field, str]]:
    tasks = [(task.field, task.data) for task in tasks_of(job)]
    for field, _, service in services_of(job):
        if sidecar := (service.get("Connect") or {}).get("SidecarTask"):
            tasks.append(((*field, "connect", "sidecar_task"), sidecar | {"Driver": sidecar.get("Driver") or "docker"}))
    for field, task in tasks:
        if image := _pulled_image(task.get("Driver"), task.get("Config") or {}):
            yield (*field, "config", "image"), image


def _pulled_image(driver: str | None, config: JobData) -> str | None:
    image = config.get("image")
    if not isinstance(image, str) or isinstance(image, Hidden) or "${" in image or holds_secret(image):
        return None
    if driver == "docker" and not config.get("load"):  # `load` takes it from a file
        return image.removeprefix("https://")
    if driver == "podman" and image_reference.names_registry(image := image.removeprefix("docker://")):
        return image  # whereas a short name is resolved by each node's registries.conf
    return None


def _not_checked(image: str, reason: str, hint: str) -> Finding:
    return Finding("not-checked", f"whether the image `{image}` exists is not known: {reason}", hint, (), "warning")
