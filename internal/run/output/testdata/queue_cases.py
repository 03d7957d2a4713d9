import os
import time

import pytest


def test_passes():
    print("some output")


def test_skips():
    pytest.skip("no GPU")


@pytest.mark.parametrize("label", ["a b"])
def test_waits(label):
    while not os.path.exists(os.environ["RELEASE"]):
        time.sleep(0.002)
