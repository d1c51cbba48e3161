import pytest

from rainband import Job
from rainband.apps.sampling import job, launch, writing
from rainband.apps.sampling.options import Options


@pytest.fixture
def sample(tmp_path, monkeypatch, capsysbinary):
    """Runs the job in this process, in a scratch folder, and returns what it prints."""
    monkeypatch.chdir(tmp_path)

    def run(*inputs, size=1000, seed=7, state=None, block=None, **options):
        asked = Options(inputs=list(inputs), size=size, seed=seed, **options)
        with launch.prepared(asked, state) as prepared:
            Job(job.sampling, config=prepared.as_config() | {"rainband.batch.size": block}).run()
            writing.write_sample(prepared)
        return capsysbinary.readouterr().out

    return run
