import csv
import itertools
import json
import signal

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from heptad.graphical import CellNetwork, plan_pci, read_network
from heptad.shared import InputError
from heptad.shared.cli import main

CELLS = "cell,carrier,pci,locked\nA,1300,0,1\nB,1300,0,0\nC,1300,3,0\n=D,1300,,0\nE,6300,0,0\n"
NEIGHBOURS = "cell,neighbour,weight\nA,B,2.5\nB,A,1\nB,C,1\nC,E,9\nE,=D,9\n"
INSTANCE = {
    "min_allowed_pci": 4,
    "max_allowed_pci": 11,
    "module_k": 4,
    "num_nodes": 3,
    "num_top_neighbors": 1,
    "top_neighbors": [[0, 1]],
    "num_regular_neighbors": 1,
    "regular_neighbors": [[1, 2]],
    "num_second_level_neighbors": 1,
    "second_level_neighbors": [[0, 2]],
    "original_pcis": [4, 8, 4],
}
INSTANCE_TEXT = """instance_name three\nmin_allowed_pci 4\nmax_allowed_pci 11\nmodule_k 4\nnum_nodes 3
num_top_neighbors 1\n0 1\nnum_regular_neighbors 1\n1 2\nnum_second_level_neighbors 1\n0 2\noriginal_pcis\n4\n8\n4
cp_solver_time 0.1\nfeasible_solution\n4\n5\n6\nnum_inter_technology_neighbors 0\ninter_technology_neighbors\n"""


def tables(folder, cells=CELLS, neighbours=NEIGHBOURS):
    (folder / "cells.csv").write_text(cells)
    (folder / "neighbours.csv").write_text(neighbours)
    return folder / "cells.csv"


def fields(network):
    names = ("names", "present", "locked", "neighbours", "weights", "top", "second_level", "mod", "pci_range")
    return {name: np.asarray(getattr(network, name)).tolist() for name in names}


def score(network, pcis, mod):
    """Broken hard rules, weight of the collisions and changes, counted plainly."""
    pairs = {tuple(pair) for kind in (network.neighbours, network.top, network.second_level) for pair in kind.tolist()}
    broken = {(i, j) for i, j in pairs if pcis[i] == pcis[j]}
    broken |= {(i, j) for i, j in network.top.tolist() if (pcis[i] - pcis[j]) % mod == 0}
    weight = sum(
        w for (i, j), w in zip(network.neighbours, network.weights, strict=True) if (pcis[i] - pcis[j]) % mod == 0
    )
    return len(broken), weight, sum(old not in (new, -1) for old, new in zip(network.present, pcis, strict=True))


def test_tables_give_summed_weights_and_a_second_level_within_each_carrier(tmp_path):
    network = fields(read_network(tables(tmp_path)))
    assert network["present"] == [0, 0, 3, -1, 0]
    assert network["locked"] == [True, False, False, False, False]
    assert (network["neighbours"], network["weights"]) == ([[0, 1], [1, 2]], [3.5, 1])
    # C and =D share a neighbour on another carrier, which could not tell them apart either.
    assert sorted(network["second_level"]) == [[0, 2], [2, 3]]


def test_tables_from_a_european_spreadsheet_read_alike(tmp_path):
    plain = fields(read_network(tables(tmp_path)))
    cells = "Site list\n\nCell Name;EARFCN;Present PCI;Lock\nA;1300;0;WAHR\n"
    cells += "B;1300,0;0;\nC;1300;3,0;no\n=D;1300;NA;\nE;6300;0;\n;;;\n"
    neighbours = "Source;Target;Handovers (per day)\na;B;2,5\nB;A;1\nB;C;1\nC;E;9\nE;=D;9\n"
    assert fields(read_network(tables(tmp_path, cells, neighbours))) == plain


def test_a_row_of_totals_is_no_cell_but_a_cell_may_be_called_total(tmp_path):
    plain = fields(read_network(tables(tmp_path)))
    assert fields(read_network(tables(tmp_path, CELLS + "Total,11500,3,1\n", NEIGHBOURS + "Total,,22.5\n"))) == plain
    assert (
        read_network(tables(tmp_path, CELLS.replace("E,", "Total,"), NEIGHBOURS.replace("E,", "Total,"))).names[-1]
        == "Total"
    )


def test_a_column_that_may_have_been_missed_is_mentioned(tmp_path):
    with pytest.warns(UserWarning, match="no column headed 'locked'.*'do not touch'"):
        read_network(tables(tmp_path, CELLS.replace("locked", "do not touch")))


@pytest.mark.parametrize(
    ("cells", "neighbours", "message"),
    [
        (CELLS + "A,1300,7,0\n", NEIGHBOURS, "line 7, column 'cell': 'A' is also on line 2"),
        (CELLS, NEIGHBOURS + "A,Z,1\n", "line 7, column 'neighbour': 'Z' is not in"),
        (CELLS, NEIGHBOURS + "A,C,-1\n", "'-1' is no weight"),
        (CELLS.replace("1300,3", "1300,3.5"), NEIGHBOURS, "line 4, column 'pci': '3.5' is no PCI"),
        (CELLS.replace(",,0", ",,1"), NEIGHBOURS, "the cell is locked"),
        (CELLS.replace("6300", ""), NEIGHBOURS, "is no carrier"),
        (CELLS.replace("6300", "#DIV/0!"), NEIGHBOURS, "is no carrier"),
        (CELLS.replace("6300", "about 1300"), NEIGHBOURS, "is not a number like most carriers"),
        (CELLS, "cell,neighbour\n", "has a header, but no rows"),
        (CELLS.replace("pci", "code"), NEIGHBOURS, "needs a column headed 'pci'"),
    ],
)
def test_a_bad_table_names_the_cell(cells, neighbours, message, tmp_path):
    with pytest.raises(InputError, match=message):
        read_network(tables(tmp_path, cells, neighbours))


def test_both_layouts_of_an_instance_read_alike(tmp_path):
    (tmp_path / "a.json").write_text(json.dumps(INSTANCE))
    (tmp_path / "a.txt").write_text(INSTANCE_TEXT)
    network = fields(read_network(tmp_path / "a.json"))
    assert network == fields(read_network(tmp_path / "a.txt"))
    assert (network["top"], network["neighbours"], network["pci_range"]) == ([[0, 1]], [[1, 2]], [4, 11])


@given(
    st.sampled_from(sorted(INSTANCE)),
    st.sampled_from([None, "x", -1, 1.5, 1e30, [], [[0]], [[0, 3]], [[0, 1], [2]], {}]),
)
def test_a_damaged_json_instance_is_refused_by_field(tmp_path_factory, name, value):
    path = tmp_path_factory.getbasetemp() / "damaged.json"
    path.write_text(json.dumps(INSTANCE | {name: value}))
    with pytest.raises(InputError, match=f"{name}|range|modulus|neighbors"):
        plan_pci(read_network(path), sweeps=1)


@given(st.integers(0, 21), st.sampled_from(["", "7", "0 1", "1 x", "num_nodes", "original_pcis 1"]))
@pytest.mark.filterwarnings("ignore:.*inter_technology")
def test_a_damaged_text_instance_is_read_or_refused_but_never_crashes(tmp_path_factory, line, text):
    lines = INSTANCE_TEXT.split("\n")
    lines[line] = text
    path = tmp_path_factory.getbasetemp() / "damaged.txt"
    path.write_text("\n".join(lines))
    try:
        assert len(read_network(path).present) == 3
    except InputError as error:
        assert "damaged.txt" in str(error)


@pytest.mark.parametrize("seed", range(12))
def test_the_plan_is_the_enumerated_best(seed):
    rng = np.random.default_rng(seed)
    edges = rng.permutation(list(itertools.combinations(range(5), 2)))[:6]
    network = CellNetwork.from_neighbours(
        rng.integers(0, 6, 5),
        edges,
        weights=rng.integers(1, 5, 6),
        locked=np.arange(5) < seed % 2,
        top=np.arange(6) < 1,
    )
    limit, mod = [None, 3, 2][seed % 3], 2 + seed // 6
    options = [[old] if locked else range(6) for old, locked in zip(network.present, network.locked, strict=True)]
    scores = [score(network, pcis, mod) for pcis in itertools.product(*options)]
    best = min(s for s in scores if limit is None or s[2] <= limit)
    plan = plan_pci(network, mod=mod, pci_range=(0, 5), max_changes=limit, sweeps=3000, seed=seed)
    assert (len(plan.conflicts), plan.weighted_collisions, plan.changes) == score(network, plan.pcis, mod)
    assert (plan.pcis == network.present)[network.locked].all()
    assert score(network, plan.pcis, mod) == best


def test_a_network_without_faults_is_left_alone():
    network = CellNetwork.from_neighbours(np.arange(30), [(v, v + 1) for v in range(29)])
    assert plan_pci(network, sweeps=100).changes == 0


def test_a_seed_repeats_its_plan_whatever_the_threads():
    rng = np.random.default_rng(0)
    network = CellNetwork.from_neighbours(
        rng.integers(0, 40, 60), [(v, (v + k) % 60) for v in range(60) for k in (1, 2, 7)]
    )
    one, three = (plan_pci(network, max_changes=30, sweeps=500, threads=threads) for threads in (1, 3))
    np.testing.assert_array_equal(one.pcis, three.pcis)


def test_the_command_writes_old_and_new_pcis_and_keeps_names_as_text(tmp_path, mrf):
    result = mrf("pci", tables(tmp_path), "--out", tmp_path / "plan.csv", "--plot", tmp_path / "p.png", "--json")
    rows = list(csv.DictReader((tmp_path / "plan.csv").read_text().splitlines()))
    assert (result["collisions"], result["changes"], result["feasible"]) == (0, 1, True)
    assert [int(row["new_pci"]) for row in rows] == result["pcis"]
    assert [(row["cell"], row["old_pci"], row["changed"]) for row in rows[1::2]] == [("B", "0", "1"), ("'=D", "", "0")]
    assert (tmp_path / "p.png").stat().st_size > 5000


def test_conflicts_that_remain_are_written_and_exit_1(tmp_path, capsys):
    cells = tables(tmp_path, CELLS.replace("B,1300,0,0", "B,1300,0,1"))
    status = main(["mrf", "pci", str(cells), "--out", str(tmp_path / "plan.csv"), "--json"])
    out, error = capsys.readouterr()
    assert (status, json.loads(out)["conflicts"]) == (1, [["A", "B"]])
    assert "'A' and 'B', which are both locked" in error
    assert next(csv.DictReader((tmp_path / "plan.csv").read_text().splitlines()))["conflicts_with"] == "B"


def test_the_command_asks_for_what_it_cannot_know(tmp_path, mrf):
    cells = tables(tmp_path, CELLS.replace("1300,3", "1300,900"))
    assert "--range 0-1007" in mrf("pci", cells, status=2)
    assert mrf("pci", cells, "--range", "0-1007", "--json")["pcis"][2] == 900
    assert "only 0 may change" in mrf("pci", cells, "--range", "0-503", "--max-changes", "0", status=1)
    assert "also an input" in mrf("pci", cells, "--out", tmp_path / "neighbours.csv", status=2)


@pytest.mark.real_data
@pytest.mark.parametrize(
    ("name", "published"), [("001_n0030_orig.txt", 9), ("001_n0030_squz.json", 13), ("026_n0077_orig.json.xz", 65)]
)
def test_real_instances_reach_the_published_collisions(name, published, data, mrf):
    path = data / "mrf/pci" / f"pci_{name}"
    result = mrf("pci", path, "--sweeps", 20000, "--json")
    network = read_network(path)
    assert "Andrade" in result["citation"]
    assert score(network, result["pcis"], 4) == (0, result["collisions"], result["changes"])
    assert result["collisions"] <= published + 1
    assert network.pci_range[0] <= min(result["pcis"]) <= max(result["pcis"]) <= network.pci_range[1]


@pytest.mark.parametrize(
    ("cells_header", "neighbours_header"),
    [
        ("Cell Name,SSB ARFCN,Current PCI,Lock Status", "Source Cell Name,Target Cell Name,Handover Attempts"),
        ("Sector ID,Carrier (DL),PCI (current),PCI Lock Flag", "Serving Cell ID,Neighbor Cell ID,Interference (%)"),
    ],
)
def test_planners_headings_are_recognised(cells_header, neighbours_header, tmp_path):
    plain = fields(read_network(tables(tmp_path)))
    cells = CELLS.replace("cell,carrier,pci,locked", cells_header)
    neighbours = NEIGHBOURS.replace("cell,neighbour,weight", neighbours_header)
    assert fields(read_network(tables(tmp_path, cells, neighbours))) == plain


def test_a_row_of_names_is_not_taken_for_a_header(tmp_path):
    with pytest.raises(InputError, match="needs a column headed"):
        read_network(tables(tmp_path, neighbours="one,other\nA,B\nB,C\n"))


@pytest.mark.parametrize("locked", [["no", "0"], [1, np.nan], [1], [2, 0]])
def test_locks_must_be_flags(locked):
    with pytest.raises(InputError, match="locked"):
        CellNetwork.from_neighbours([1, 2], [(0, 1)], locked=locked)


def test_ctrl_c_ends_the_search_for_residues_and_leaves_a_feasible_plan():
    rng = np.random.default_rng(0)
    edges = [(v, (v + k) % 300) for v in range(300) for k in rng.integers(1, 300, 5)]
    network = CellNetwork.from_neighbours(np.zeros(300), edges)
    plan = plan_pci(network, sweeps=10**12, progress=lambda _: signal.raise_signal(signal.SIGINT))
    assert plan.interrupted
    assert plan.feasible
