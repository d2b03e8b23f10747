from segrecord.core.progress import progress


def test_a_log_gets_each_state_once_on_a_line_of_its_own(capsys):
    with progress("converting a\x1b[2J", 2, "images") as bar:
        bar.update(2)
        bar.refresh()
    lines = capsys.readouterr().err.split("\n")
    assert [line.split(" images [")[0] for line in lines] == [
        "converting a\\x1b[2J: 0/2",
        "converting a\\x1b[2J: 2/2",
        "",
    ]
