import pyquagga
from pyquagga.cuda._devices import describe


def test_info_gives_the_version_and_every_fact_about_the_device(cli):
    result = cli("info")
    first, *others = result.out.splitlines()
    assert (result.status, first.split()) == (0, ["pyquagga", pyquagga.__version__])
    assert [line.split("  ")[0] for line in others] == list(describe())


def test_asking_for_an_absent_gpu_gives_one_line(spawn, text, folder):
    process = spawn("train", "lm", text, "--out", folder, device="gpu", env={"CUDA_VISIBLE_DEVICES": ""})
    [line] = process.stderr.read().decode().splitlines()
    assert process.wait() == 1
    assert line.startswith("pyquagga: error: ")
    assert "--device cpu" in line
