"""Unlocks BitLocker with libbde and LUKS1 with libluksde, using the examiner's passwords."""

import re
from collections.abc import Iterable
from typing import Any

import pybde
import pyluksde

from sensiscan.evidence.container_types import ContainerError, ContainerInput
from sensiscan.evidence.disk_images.libyal import LibyalSession, LibyalSource, SingleVolume
from sensiscan.evidence.registry import describe_encryption, describe_missing_password
from sensiscan.passwords import get_passwords

_RECOVERY_KEY = re.compile(r"[ -]?".join([r"(\d{6})"] * 8))


def open_bitlocker(volume: ContainerInput) -> SingleVolume:
    def create_handle(password: str | None) -> Any:
        handle = pybde.volume()
        if password:
            handle.set_password(password)
            if match := _RECOVERY_KEY.fullmatch(password.strip()):
                handle.set_recovery_password("-".join(match.groups()))
        return handle

    # While protection is suspended, the volume stores its key in clear and needs no password.
    return _unlock_volume(volume, "BitLocker", map(create_handle, [None, *get_passwords()]))


def open_luks_1(volume: ContainerInput) -> SingleVolume:
    def create_handle(password: str) -> Any:
        handle = pyluksde.volume()
        handle.set_password(password)
        return handle

    return _unlock_volume(volume, "LUKS", map(create_handle, filter(None, get_passwords())))


def _unlock_volume(volume: ContainerInput, scheme: str, handles: Iterable[Any]) -> SingleVolume:
    """Each password has a handle of its own, since a handle tries only its first password."""
    reason = describe_missing_password(scheme)
    for handle in handles:
        volume.monitor.heartbeat()
        session = LibyalSession(f"a {scheme} volume", volume.monitor)
        session.open_reason = describe_encryption(f"{scheme}, corrupt or an unsupported variant")
        try:
            session.open_handle(handle, volume.source)
            with session.relay.translate_errors(session.open_reason):
                if handle.unlock():
                    return SingleVolume(LibyalSource(session, handle, handle.get_size()))
        except ContainerError as error:
            if error.reason is not session.open_reason:
                raise
            # A malformed recovery key fails too, so the other passwords are still tried.
            reason = error.reason
        else:
            reason = describe_missing_password(scheme)
    raise ContainerError(reason)
