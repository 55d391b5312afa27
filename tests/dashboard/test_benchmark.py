import pytest

from benchmarks.dashboard import main


@pytest.mark.slow
def test_the_benchmark_times_every_page(capsys):
    main(runs=120, sites=4, rounds=5)
    assert capsys.readouterr().out.count(" kB |") == 8
