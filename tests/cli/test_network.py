import json
from pathlib import Path

import networkx as nx
import pandas as pd
import pytest


@pytest.fixture
def network(covey):
    def run(text, *arguments):
        Path("in.csv").write_text(text, "utf-8")
        return covey("network", "in.csv", "-o", "out.csv", *arguments)

    return run


def test_one_table_of_nodes_and_a_picture(network):
    club = nx.karate_club_graph()
    text = nx.to_pandas_edgelist(club).to_csv()
    done = network(text, "--weight=weight", "--weight-is=length", "--report=page.html", "--json")
    nodes = pd.read_csv("out.csv")
    assert nodes.node.tolist() == list(club)
    assert nodes.betweenness.tolist() == pytest.approx(
        list(nx.betweenness_centrality(club, weight="weight").values())
    )
    assert nodes.closeness.tolist() == pytest.approx(
        list(nx.closeness_centrality(club, distance="weight").values())
    )
    assert json.loads(done.summary)["communities"] == nodes.community.nunique()
    assert "data:image/svg+xml" in Path("page.html").read_text("utf-8")


def test_names_stay_as_typed(network):
    done = network("to,from,km\nNA,007,1\n 7,007,2\n,,\n7,7,3\n", "--directed", "--sources=2")
    assert [row[:4] for row in done.rows] == [
        ["node", "degree", "in_degree", "out_degree"],
        *(["007", "2", "0", "2"], ["7", "1", "1", "0"], ["NA", "1", "1", "0"]),
    ]
    for fact in ("Not used: km", "1 row added no edge", "estimated from 2 nodes"):
        assert fact in done.summary


@pytest.mark.parametrize(
    ("text", "arguments", "message"),
    [
        ("a,b\nb,c\n", [], "'b' is both a column's name and a node"),
        ("u,v\nx,y\nx,\n", [], "Row 2 has no usable 'v'"),
        ("u,v,w\nx,y,1\n", ["--weight=w"], "--weight-is"),
        ("u,v,w\nx,y,1\ny,z,NA\n", ["--weight=w", "--weight-is=length"], "Row 2 has no usable 'w'"),
        ("u,v,w\nx,y,-1\n", ["--weight=w", "--weight-is=length"], "Row 1 has a negative 'w'"),
        ("u\nx\n", [], "needs a column for each end"),
    ],
)
def test_bad_edges(network, text, arguments, message):
    assert message in network(text, *arguments).error


def test_spellings_across_the_two_columns(network):
    done = network("u,v\ncaf\u00e9,bar\nBar,cafe\u0301\n")
    assert [row[:2] for row in done.rows[1:]] == [["Bar", "1"], ["bar", "1"], ["caf\u00e9", "2"]]
    assert "both 'Bar' and 'bar'" in done.summary
