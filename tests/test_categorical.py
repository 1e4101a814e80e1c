import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from support import refused

from cleanrl_style.categorical import even_atoms, project, project_densely

on_cpu_and_gpu = pytest.mark.parametrize("project", [project, project_densely])


@pytest.mark.parametrize(
    ("point", "masses"), [(0, {25: 1}), (10, {50: 1}), (-10, {0: 1}), (1, {27: 0.5, 28: 0.5})]
)
def test_a_point_on_or_between_atoms(point, masses):
    projected = project(torch.tensor([float(point)]), even_atoms(51, -10, 10))
    assert {k: p for k, p in enumerate(projected.tolist()) if p} == pytest.approx(masses, abs=1e-6)


@on_cpu_and_gpu
def test_uneven_atoms(project):
    projected = project(torch.tensor([1.5]), torch.tensor([0, 1.9, 2.1, 10]))
    assert projected.tolist() == pytest.approx([4 / 19, 15 / 19, 0, 0])


@on_cpu_and_gpu
@settings(max_examples=100, deadline=None, derandomize=True, database=None)
@given(st.integers(2, 300), st.floats(-1000, 1000), st.floats(1, 10_000))
def test_mass_and_mean_are_kept_on_and_next_to_atoms_and_past_the_ends(
    project, n_atoms, v_min, width
):
    atoms = even_atoms(n_atoms, v_min, v_min + width)
    far = torch.tensor([-torch.inf, -3e38, 3e38, torch.inf])
    points = torch.cat([atoms, atoms.nextafter(far[0]), atoms.nextafter(far[-1]), far])
    projected = project(points[:, None], atoms).double()
    assert projected.min() >= 0
    torch.testing.assert_close(
        projected.sum(1), torch.ones(len(points)).double(), atol=1e-6, rtol=0
    )
    means = points.clamp(atoms[0], atoms[-1]).double()
    torch.testing.assert_close(projected @ atoms.double(), means, atol=1e-6 * width, rtol=1e-6)
    assert torch.equal(projected[:n_atoms], torch.eye(n_atoms).double())


@on_cpu_and_gpu
def test_a_batch_equals_the_sum_of_triangles(project):
    torch.manual_seed(0)
    atoms, points, masses = even_atoms(7, -3, 3), 3 * torch.randn(2, 5, 9), torch.rand(2, 5, 9)
    triangles = (1 - (points.clamp(-3, 3)[..., None] - atoms).abs()).clamp(min=0)
    expected = (masses[..., None] * triangles).sum(-2)
    torch.testing.assert_close(project(points, atoms, masses), expected)


@pytest.mark.parametrize(
    ("atoms", "message"),
    [
        ((1, 0, 1), "--n-atoms"),
        ((5, 1, 1), "must be below"),
        ((5, 2, 1), "must be below"),
        ((51, 1, 1 + 1e-7), "float32 cannot"),
        ((51, -1e39, 1e39), "float32 cannot"),
    ],
)
def test_impossible_atoms_are_refused(atoms, message):
    with refused(message):
        even_atoms(*atoms)
