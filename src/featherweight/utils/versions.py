"""Comparisons of version numbers, by PEP 440."""

from __future__ import annotations

from packaging.version import InvalidVersion, Version

from featherweight.config import checks


def version1_lt_version2(version1: str | Version, version2: str | Version) -> bool:
    return _parsed(version1) < _parsed(version2)


def version1_gt_version2(version1: str | Version, version2: str | Version) -> bool:
    return _parsed(version1) > _parsed(version2)


def version1_eq_version2(version1: str | Version, version2: str | Version) -> bool:
    return _parsed(version1) == _parsed(version2)


def version1_gte_version2(version1: str | Version, version2: str | Version) -> bool:
    return _parsed(version1) >= _parsed(version2)


def version1_lte_version2(version1: str | Version, version2: str | Version) -> bool:
    return _parsed(version1) <= _parsed(version2)


def _parsed(version: str | Version) -> Version:
    if isinstance(version, float):
        raise checks.expected("a version", "text, since as a number 2.10 is 2.1", version)
    try:
        return Version(str(version))
    except InvalidVersion:
        raise checks.expected("a version", "like '2.1.0' or '2.1.0rc1+cpu'", version) from None
