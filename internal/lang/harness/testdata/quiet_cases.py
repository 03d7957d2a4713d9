import subprocess


def test_waits():
    subprocess.run(["/usr/bin/python3", "-c", "import time; time.sleep(600)"], check=False)
