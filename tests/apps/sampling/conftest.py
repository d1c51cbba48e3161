import pytest

from rainband import Job
from rainband.apps.sampling import job, output
from rainband.apps.sampling.options import SampleOptions
from rainband.apps.sampling.run import prepare_run


@pytest.fixture
def sample(tmp_path, monkeypatch, capsysbinary):
    """Runs the job in this process, in a scratch folder, and returns what it prints."""
    monkeypatch.chdir(tmp_path)

    def run(*inputs, size=1000, seed=7, state=None, block=None, **options):
        run_options = SampleOptions(inputs=list(inputs), size=size, seed=seed, **options)
        with prepare_run(run_options, state) as prepared:
            Job(job.sampling, config=prepared.as_config() | {"rainband.batch.size": block}).run()
            output.write_sample(prepared)
        return capsysbinary.readouterr().out

    return run
