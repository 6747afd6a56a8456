import pytest

from allot.agent.environment import of_placement
from scheduler.events.outbound import Gang, Grant, Leader, Peer, Placed


def grant(**labels):
    return Grant("dynamic", items=tuple(labels), labels={k: v for k, v in labels.items() if v})


def variables(grants, pools=None, **options):
    placed = Placed("r", 0, "a-1", "default", "n", None, {}, grants, pools or {})
    return of_placement(placed, **options)


def test_labels_follow_the_items_and_a_sized_share_has_its_amount():
    share = Grant("dynamic", 1024, ("g0",), 0.25)
    phones = grant(b={"usb.slot": "007"}, c={}, a={"usb.slot": "1.10"})

    found = variables({"phone": phones, "gpu": share}, {"lun": share, "vlan": grant(v={"x": "y"})})

    assert {
        "ALLOT_RESOURCE_PHONE": "b,c,a",
        "ALLOT_LABEL_PHONE_USB_SLOT": "007,,1.10",
        "ALLOT_RESOURCE_GPU": "g0",
        "ALLOT_SHARE_GPU": "0.25",
        "ALLOT_AMOUNT_GPU": "1024",
        "ALLOT_POOL_AMOUNT_LUN": "1024",
        "ALLOT_POOL_LABEL_VLAN_X": "y",
    }.items() <= found.items()


def test_a_value_stays_text_and_a_name_is_made_safe():
    text = "$(touch x), 'é'\n"

    assert variables({"p": grant(a={"é=;x": text})})["ALLOT_LABEL_P____X"] == text


@pytest.mark.parametrize(
    "grants",
    [
        {"p": grant(a={"x-y": "1", "x_y": "2"})},
        {"p": grant(a={"x_y": "1"}), "p_x": grant(a={"y": "2"})},
        {"p": grant(a={"x": "1,2"}, b={"x": "3"})},
        {"p": grant(a={"x": "1\0"})},
        {"p": grant(a={"x": "1" * 2**16})},
    ],
    ids=["two labels", "two resources", "a comma", "a NUL", "too large"],
)
def test_what_could_be_misread_is_left_out(grants):
    warnings = []

    assert [name for name in variables(grants, warn=warnings.append) if "LABEL" in name] == []
    assert len(warnings) == 1
    assert "such as ALLOT_LABEL_P_X" in warnings[0]


def test_a_label_does_not_replace_a_pools_own_variable():
    pools = {"label_v_x": Grant("countable", 2), "v": grant(a={"x": "1"})}

    assert variables({}, pools)["ALLOT_POOL_LABEL_V_X"] == "2"


def test_a_member_of_a_gang_is_told_where_the_others_are():
    leader = Leader("n1", "192.0.2.1", {"port": Grant("dynamic", items=("29500", "29501"))})
    gang = Gang(2, 3, leader, (Peer("n1", "192.0.2.1"), None, Peer("n3", None)))
    placed = Placed("r", 2, "a-1", "t", "n3", None, {}, {}, {}, gang=gang, site="lab", attempt=2)

    assert {
        "ALLOT_NODE": "n3",
        "ALLOT_SITE": "lab",
        "ALLOT_COUNT": "3",
        "ALLOT_ATTEMPT": "2",
        "ALLOT_GANG_LEADER": "192.0.2.1",
        "ALLOT_GANG_LEADER_PORT": "29500",
        "ALLOT_GANG_PEERS": "192.0.2.1,,n3",
    }.items() <= of_placement(placed).items()
