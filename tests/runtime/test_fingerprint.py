"""Digests of a run's inputs."""

from dataclasses import dataclass

from bayesnet.runtime.fingerprint import compute_fingerprints


@dataclass
class FileReader:
    path: str
    checksum: int

    def get_fingerprint(self):
        return self.checksum


@dataclass
class Subset:
    indices: list[int]


@dataclass
class Permutation:
    indices: list[int]


def test_get_fingerprint_replaces_fields():
    readers = {
        "original": FileReader("a.bed", 1),
        "moved": FileReader("b.bed", 1),
        "modified": FileReader("a.bed", 2),
    }
    digests = compute_fingerprints({name: [reader] for name, reader in readers.items()})
    assert digests["original"] == digests["moved"] != digests["modified"]


def test_dataclasses_with_equal_fields_differ_by_class():
    digests = compute_fingerprints({"subset": Subset([1, 0]), "permutation": Permutation([1, 0])})
    assert digests["subset"] != digests["permutation"]
