from hypothesis import given
from hypothesis import strategies as st

from sayso.evidence import merkle

LEAVES = [merkle.hash_leaf(f"{number:064x}") for number in range(70)]
INDEX_AND_SIZE = st.integers(1, len(LEAVES)).flatmap(lambda size: st.tuples(st.integers(0, size - 1), st.just(size)))


def compute_subtree_root(start, end):
    return merkle.Frontier(LEAVES[start:end]).compute_root()


def iter_corrupted_proofs(proof):
    yield [*proof, LEAVES[0]]
    for index in range(len(proof)):
        yield proof[:index] + proof[index + 1 :]
        yield [*proof[:index], bytes(32), *proof[index + 1 :]]


@given(INDEX_AND_SIZE)
def test_inclusion_proof_verifies_only_unmodified_and_at_its_index(index_and_size):
    index, size = index_and_size
    proof, root = merkle.build_inclusion_proof(compute_subtree_root, index, size), compute_subtree_root(0, size)
    assert [
        candidate
        for candidate in range(size + 1)
        if merkle.verify_inclusion(proof, LEAVES[index], candidate, size, root)
    ] == [index]
    assert not any(
        merkle.verify_inclusion(corrupted, LEAVES[index], index, size, root)
        for corrupted in iter_corrupted_proofs(proof)
    )


@given(INDEX_AND_SIZE)
def test_consistency_proof_verifies_only_unmodified_and_with_its_roots(index_and_size):
    old_size, size = index_and_size[0] + 1, index_and_size[1]
    proof, old_root, root = (
        merkle.build_consistency_proof(compute_subtree_root, old_size, size),
        compute_subtree_root(0, old_size),
        compute_subtree_root(0, size),
    )
    assert merkle.verify_consistency(proof, old_size, old_root, size, root)
    assert not merkle.verify_consistency(proof, old_size, bytes(32), size, root)
    assert not merkle.verify_consistency(proof, old_size, old_root, size, bytes(32))
    assert not any(
        merkle.verify_consistency(corrupted, old_size, old_root, size, root)
        for corrupted in iter_corrupted_proofs(proof)
    )
