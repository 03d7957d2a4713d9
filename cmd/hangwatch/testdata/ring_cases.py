import signal


def test_stalls():
    signal.pause()
