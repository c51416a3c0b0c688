"""The extractors against brute force, and against the known optima of extraction-gym's files."""

import math
import random
from itertools import product

import pytest

import eqsat
from eqsat.extraction import Node, Problem, Solution, improve, read_egraph, solve
from eqsat_extract import greedy, presolve
from eqsat_extract.landmarks import landmarks

EXTRACTORS = ["tree", "greedy", "auto", "ilp"]


def random_problem(seed, classes=8, most=3):
    """Cycles, self-loops, free nodes, repeated children and several roots are all common."""
    rng = random.Random(seed)
    nodes = []
    for eclass in range(classes):
        for k in range(rng.randint(1, most)):
            among = range(eclass) if k == 0 and rng.random() < 0.85 else range(classes)
            children = rng.choices(among, k=rng.choice([0, 1, 1, 2, 2, 2, 3])) if among else []
            cost = rng.choice([0, 0, 1, 2, 3, 5.5]) + (0 if children else rng.choice([0, 6, 9]))
            nodes.append(Node(eclass, tuple(children), cost))
    roots = (classes - 1, *rng.sample(range(classes), rng.randint(0, 2)))
    return Problem(nodes, classes, roots)


def shared_cost(problem, choices):
    """Written apart from `Problem.cost`. Infinite where there is a cycle."""
    done = set()

    def visit(eclass, path):
        if eclass in path:
            return math.inf
        if eclass in done:
            return 0
        done.add(eclass)
        node = problem.nodes[choices[eclass]]
        assert node.eclass == eclass
        return node.cost + sum(visit(child, {*path, eclass}) for child in node.children)

    return sum(visit(root, set()) for root in problem.roots)


def brute_force(problem):
    return min(shared_cost(problem, choices) for choices in product(*problem.members))


@pytest.mark.parametrize("presolves", [True, False])
def test_every_extractor_against_brute_force(presolves, monkeypatch):
    if not presolves:  # Presolving settles most small problems, and would hide the solver.
        for step in ("_fix_free_classes", "_inline_single_nodes", "_drop_dominated"):
            monkeypatch.setattr(presolve.Presolved, step, lambda *args: None)
    greedy_missed = impossible = 0
    for seed in range(250):
        problem = random_problem(seed)
        best = brute_force(problem)
        impossible += best == math.inf
        for name in EXTRACTORS:
            if best == math.inf:
                with pytest.raises(eqsat.Error, match="no choice without a cycle"):
                    solve(problem, name)
                continue
            solution = solve(problem, name)
            cost = shared_cost(problem, solution.choices)
            assert solution.lower_bound - 1e-6 <= best <= cost < math.inf, (seed, name)
            assert cost == best or not solution.optimal, (seed, name)
            assert solution.optimal or name != "ilp", seed
            greedy_missed += name == "greedy" and cost > best
    assert greedy_missed and impossible


def test_presolving_keeps_the_optimum_of_problems_too_large_for_brute_force(monkeypatch):
    problems = [random_problem(seed, classes=30, most=4) for seed in range(60)]
    problems = [p for p in problems if set(p.roots) <= set(p.grounded(lambda node: True))]
    presolved = [shared_cost(p, solve(p, "ilp").choices) for p in problems]
    for step in ("_fix_free_classes", "_inline_single_nodes", "_drop_dominated", "_detach_roots"):
        monkeypatch.setattr(presolve.Presolved, step, lambda *args: None)
    assert presolved == [shared_cost(p, solve(p, "ilp").choices) for p in problems]


@pytest.mark.parametrize("unit", [1, 2.0**-1070, 2.0**1000])
def test_set_cover_needs_branching(unit):
    """Three roots each take one of two shared leaves. Halves of all three leaves would cost 1.5."""
    leaves = [Node(k, (), unit) for k in range(3)]
    users = [Node(3 + k, (leaf % 3,), 0.0) for k in range(3) for leaf in (k, k + 1)]
    problem = Problem(leaves + users, 6, (3, 4, 5))
    exact, quick = solve(problem, "ilp"), solve(problem, "auto")
    assert problem.cost(exact.choices) == exact.lower_bound == 2 * unit and exact.optimal
    assert (quick.lower_bound / unit, quick.optimal) == (pytest.approx(1.5), False)


def test_every_term_of_a_class_meets_its_landmark():
    found = 0
    for seed in range(100):
        problem, rng = random_problem(seed, classes=6), random.Random(seed)
        x = [rng.choice([0, 0.3, 0.5, 1]) for _ in problem.nodes]
        for target, nodes in landmarks(problem, x, range(6)):
            others = [node for k, node in enumerate(problem.nodes) if k not in nodes]
            assert brute_force_reaches(others, target) is False
            found += 1
    assert found > 100


def brute_force_reaches(nodes, target):
    reached = set()
    for _ in nodes:
        reached |= {node.eclass for node in nodes if reached.issuperset(node.children)}
    return target in reached


@pytest.mark.parametrize("name", EXTRACTORS)
def test_no_time_still_gives_a_valid_answer(name):
    problem = random_problem(3, classes=60, most=4)
    solution = solve(problem, name, time_limit=0)
    assert shared_cost(problem, solution.choices) < math.inf
    assert not solution.optimal


def test_greedy_counts_sharing_down_a_chain_longer_than_it_remembers(monkeypatch):
    """Each step is x + x at 1, or 2 * x at 1.5. As trees the first would cost 2 ** 300."""
    monkeypatch.setattr(greedy, "_REMEMBERED", 8)
    monkeypatch.setattr(greedy, "improve", lambda problem, choices, time_limit: choices)
    nodes = [Node(0, (), 1.0)]
    for eclass in range(1, 301):
        nodes += [Node(eclass, (eclass - 1,), 1.5), Node(eclass, (eclass - 1, eclass - 1), 1.0)]
    problem = Problem(nodes, 301, (300,))
    assert problem.cost(solve(problem, "greedy").choices) == 301
    assert problem.cost(solve(problem, "tree").choices) == 451


@pytest.mark.parametrize(
    ("extractor", "message"),
    [
        (lambda problem, time_limit: Solution({}), "no node of the needed e-class 0"),
        (lambda problem, time_limit: Solution({0: 1}), "a cycle through e-class 0"),
        (lambda problem, time_limit: {0: 0}, "must return a Solution"),
        (lambda problem, time_limit: 1 / 0, r"test_extractors.py:\d+: ZeroDivisionError"),
        ("simplex", "no extractor called 'simplex'"),
    ],
)
def test_a_faulty_extractor_is_named(extractor, message):
    with pytest.raises(eqsat.Error, match=message):
        solve(Problem([Node(0, (), 1.0), Node(0, (0,), 0.0)], 1, (0,)), extractor)


# Proved by a plain ILP that shares no code with ours. The files that take seconds are left out.
@pytest.mark.parametrize(
    ("name", "optimum"),
    [
        ("babble_text_bench000", 31),
        ("crafted_lots_of_paths_through_cycle", 5),
        ("crafted_multi_root", 10),
        ("diospyros_vector_pairwise_mac_root_23", 4.614),
        ("egg_diff_power_harder", 6),
        ("eggcc_gamma_condition_and", 43),
        ("flexc_67addae9", 36),
        ("tensat_resnet50", 4.385795),
        ("tensat_resnet50_acyclic", 4.415993),
        ("tensat_vgg_acyclic", 4.866775),
    ],
)
def test_ilp_proves_the_known_optimum(shared, name, optimum):
    problem = read_egraph(shared / "egraphs" / f"{name}.json").problem
    solution = solve(problem, "ilp", time_limit=300)
    assert problem.cost(solution.choices) == pytest.approx(optimum, abs=1e-6)
    assert solution.optimal


def test_ilp_cut_short_is_honest(shared):
    problem = read_egraph(shared / "egraphs/diospyros_vector_2d_conv_2x2_2x2_root_36.json").problem
    solution = solve(problem, "ilp", time_limit=0.2)
    assert problem.cost(solution.choices) == pytest.approx(13.51)
    assert solution.lower_bound < 13.51 and not solution.optimal


def test_local_search_crosses_a_tie_to_reach_a_gain():
    """The root is a view of a dear whole, or a view of a part, which is cheap to compute alone."""
    root, whole, part = 0, 1, 2
    nodes = [Node(root, (whole,), 0, tie=1), Node(root, (part,), 0, tie=1), Node(whole, (), 10)]
    nodes += [Node(part, (whole,), 0, tie=1), Node(part, (), 1)]
    problem = Problem(nodes, 3, (root,))
    assert problem.cost(improve(problem, {root: 0, whole: 2})) == 1
