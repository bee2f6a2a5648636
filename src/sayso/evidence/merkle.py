"""The Merkle tree of RFC 6962: hashes, proofs and their verification."""

import hashlib
from collections.abc import Callable, Iterable, Iterator
from typing import Self

# Returns the root hash of the leaves in the range [start, end).
type Subtree = Callable[[int, int], bytes]


def hash_leaf(content_sha256: str) -> bytes:
    return hashlib.sha256(b"\0" + bytes.fromhex(content_sha256)).digest()


def hash_node(left: bytes, right: bytes) -> bytes:
    return hashlib.sha256(b"\1" + left + right).digest()


def find_split_index(start: int, end: int) -> int:
    """Return the end index of the left child, whose size is the largest power of two below `end - start`."""
    return start + (1 << (end - start - 1).bit_length() - 1)


class Frontier:
    """Computes a root incrementally from nodes of equal height, storing only the tree's right edge."""

    def __init__(self, hashes: Iterable[bytes] = ()) -> None:
        self.size = 0
        self._edge: list[bytes] = []
        for node in hashes:
            self.add(node)

    @classmethod
    def from_prefix(cls, size: int, prefix_hashes: list[bytes]) -> Self:
        """Continue a tree of `size` leaves from `build_prefix_hashes`. Raise ValueError if the hash count is wrong."""
        if len(prefix_hashes) != size.bit_count():
            raise ValueError(f"a prefix of {size} leaves needs {size.bit_count()} hashes, not {len(prefix_hashes)}")
        frontier = cls()
        frontier.size, frontier._edge = size, list(prefix_hashes)
        return frontier

    def add(self, node: bytes) -> None:
        carry = self.size
        while carry & 1:
            node = hash_node(self._edge.pop(), node)
            carry >>= 1
        self._edge.append(node)
        self.size += 1

    def compute_root(self) -> bytes:
        if not self._edge:
            return hashlib.sha256().digest()
        root = self._edge[-1]
        for left in reversed(self._edge[:-1]):
            root = hash_node(left, root)
        return root


def _iter_sibling_ranges(index: int, size: int, *, stop_at_edge: bool = False) -> Iterator[tuple[int, int]]:
    """Yield the (start, end) range of each sibling on the path from the root to leaf `index`.

    `stop_at_edge` ends the path at the first subtree whose last leaf is `index`. A consistency proof is that path to
    the old tree's last leaf.
    """
    start, end = 0, size
    while end - start > 1 and not (stop_at_edge and end == index + 1):
        middle = find_split_index(start, end)
        if index < middle:
            yield middle, end
            end = middle
        else:
            yield start, middle
            start = middle


def build_inclusion_proof(subtree: Subtree, index: int, size: int) -> list[bytes]:
    return [subtree(*sibling) for sibling in _iter_sibling_ranges(index, size)][::-1]


def verify_inclusion(proof: list[bytes], leaf: bytes, index: int, size: int, root: bytes) -> bool:
    siblings = list(_iter_sibling_ranges(index, size))[::-1]
    if not 0 <= index < size or len(proof) != len(siblings):
        return False
    for (start, _), sibling_hash in zip(siblings, proof, strict=True):
        leaf = hash_node(leaf, sibling_hash) if start > index else hash_node(sibling_hash, leaf)
    return leaf == root


def build_consistency_proof(subtree: Subtree, old_size: int, size: int) -> list[bytes]:
    if old_size == 0:
        return []
    siblings = list(_iter_sibling_ranges(old_size - 1, size, stop_at_edge=True))[::-1]
    edge_start = max((end for _, end in siblings if end < old_size), default=0)
    # If `edge_start` is 0, the edge subtree is the whole old tree, whose root the verifier already has.
    return [subtree(*leaf_range) for leaf_range in ([(edge_start, old_size)] if edge_start else []) + siblings]


def verify_consistency(proof: list[bytes], old_size: int, old_root: bytes, size: int, root: bytes) -> bool:
    if not 0 < old_size <= size:
        return old_size == 0 and not proof and old_root == Frontier().compute_root()
    hashes = [old_root, *proof] if omits_old_root(old_size, size) else proof
    return compute_consistency_roots(hashes, old_size, size) == (old_root, root)


def omits_old_root(old_size: int, size: int) -> bool:
    """Whether the old tree is a subtree of the new one. A consistency proof then leaves its root out."""
    return old_size == size or old_size.bit_count() == 1


def compute_consistency_roots(hashes: list[bytes], old_size: int, size: int) -> tuple[bytes, bytes] | None:
    """Return the old and the new root, or None if the hash count is wrong. Requires 0 < old_size <= size."""
    siblings = list(_iter_sibling_ranges(old_size - 1, size, stop_at_edge=True))[::-1]
    if len(hashes) != len(siblings) + 1:
        return None
    old_root = new_root = hashes[0]
    for (start, _), sibling_hash in zip(siblings, hashes[1:], strict=True):
        if start >= old_size:
            new_root = hash_node(new_root, sibling_hash)
        else:
            old_root, new_root = hash_node(sibling_hash, old_root), hash_node(sibling_hash, new_root)
    return old_root, new_root


def build_prefix_hashes(subtree: Subtree, size: int) -> list[bytes]:
    """Return the roots of the perfect subtrees that cover the leaves [0, `size`), from left to right."""
    heights = [height for height in reversed(range(size.bit_length())) if size >> height & 1]
    return [subtree((end := size >> height << height) - (1 << height), end) for height in heights]


def build_range_proof(subtree: Subtree, first: int, end: int, size: int) -> tuple[list[bytes], list[bytes]]:
    """Prove the leaves [`first`, `end`): return the prefix hashes of `first` and the consistency proof from `end`."""
    return build_prefix_hashes(subtree, first), build_consistency_proof(subtree, end, size)


def verify_range(frontier: Frontier, consistency_proof: list[bytes], size: int, root: bytes) -> bool:
    """`frontier` is `Frontier.from_prefix` of the proof's prefix hashes, with every leaf of the range added."""
    return verify_consistency(consistency_proof, frontier.size, frontier.compute_root(), size, root)
