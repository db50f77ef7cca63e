from datetime import timedelta

from deepagents import create_deep_agent

from langchain_governor import AccountingMiddleware, UsageRecorder
from tests.reports.sample import START, event
from tests.support.provider import TARIFF, Reply


def call(cost, *path, run="r", **fields):
    return event(cost, labels={"run": run}, path=path, **fields)


def test_each_node_has_its_own_and_its_total_cost(holding, mode):
    recorder = holding(
        [
            call(1),
            call(2, "main"),
            call(4, "main", model="large"),
            call(8, "main", "research", "summarization"),
            call(16, "main", "write"),
            call(None, "main", "write", "research", model="local"),
            call(0, "main", "write", status="refused"),
            call(100, "main", run="another"),
        ]
    )
    tree = mode.call(recorder, "tree", "r")
    assert str(tree).splitlines() == [
        "Run                     Models                   Own    Total  Calls  Input  Output  Unpriced  Estimated  Refused",  # noqa: E501
        "r                       gpt-5.4-mini           $1.00  >$31.00      6      0       0         1          0        1",  # noqa: E501
        "└─ main                 large, gpt-5.4-mini    $6.00  >$30.00      5      0       0         1          0        1",  # noqa: E501
        "   ├─ write             gpt-5.4-mini          $16.00  >$16.00      2      0       0         1          0        1",  # noqa: E501
        "   │  └─ research       local                unknown  unknown      1      0       0         1          0        0",  # noqa: E501
        "   └─ research                                          $8.00      1      0       0         0          0        0",  # noqa: E501
        "      └─ summarization  gpt-5.4-mini           $8.00    $8.00      1      0       0         0          0        0",  # noqa: E501
    ]
    assert tree.total == recorder.summary(run="r")
    assert sum(row["cost_usd"] for row in tree.rows()) == 31


def test_the_default_is_the_latest_run_that_matches(holding):
    later = START + timedelta(seconds=1)
    recorder = holding(
        [call(1, run="new", at=later), call(2, run="old", model="m"), event(at=later + (later - START))]
    )
    assert (recorder.tree().name, recorder.tree(model="m").name) == ("new", "old")


def test_a_deep_agents_tree_adds_up_to_the_bill(provider, store_url, mode):
    def respond(request):
        if "task" not in request.schemas or len(request.body["messages"]) > 2:
            return "Done."
        return Reply(tool_calls=[("task", {"description": "Go.", "subagent_type": name}) for name in "aab"])

    provider.respond = respond
    with UsageRecorder(store_url, prices=TARIFF) as recorder:
        agent = create_deep_agent(
            provider.model("openai"),
            name="main",
            subagents=[{"name": name, "description": name, "system_prompt": name} for name in "ab"],
            middleware=[AccountingMiddleware(recorder)],
        )
        mode.invoke(agent, {"messages": "Work."})
        nodes = dict(recorder.tree().walk())
    assert {path: node.own.calls for path, node in nodes.items()} == {
        (): 0,
        ("main",): 2,
        ("main", "a"): 2,
        ("main", "b"): 1,
    }
    assert (
        sum(node.own.cost_usd for node in nodes.values())
        == nodes["main",].total.cost_usd
        == provider.bill
        > 0
    )
