from offpath.workers.processes.quarantine import Quarantine


def test_a_tool_is_blamed_for_its_second_sigkill_but_not_its_first():
    quarantine = Quarantine()

    quarantine.note("crashed", {"report"}, "died", sigkill=True)
    assert not quarantine.is_isolated("report")

    quarantine.note("crashed", {"report"}, "died", sigkill=True)
    assert quarantine.is_isolated("report")


def test_any_other_crash_is_blamed_at_once_whatever_its_description_says():
    quarantine = Quarantine()

    quarantine.note("crashed", {"report"}, 'crashed\n  File "/srv/signal 9 tools/report.py"', sigkill=False)

    assert quarantine.is_isolated("report")
