import numpy as np
import pytest
import torch
from opacus.accountants import PRVAccountant

from fedscan.config.sections import Privacy
from fedscan.config.site import Policy
from fedscan.config.study import load_study
from fedscan.errors import RunError, StudyError
from fedscan.tasks import build_task
from fedscan.tasks.dataset import collate
from fedscan.training.privacy import PrivateGradients
from fedscan.training.privacy_budget import Steps, epsilon_of, noise_for
from fedscan.training.starting import refuse_unfit_network
from tests.in_process import local_trainer, run_study

PRIVATE = ["baselines=false", "image_size=32", "model.width=2", "privacy.epsilon=8", "augmentation=none"]
LABELS = "labels=[benign, malignant]"


def some_batch(count):
    random = np.random.default_rng(0)
    sample = {"label": np.array(1), "boxes": np.array([[0.2, 0.2, 0.8, 0.8, 1]], np.float32)}
    pixels = random.integers(2**16, size=(count, 2, 1, 32, 32), dtype=np.uint16)
    return collate([sample | {"image": image, "mask": mask} for image, mask in pixels])


def gradient_of(task, batch, private):
    private.find_gradients(task.train(), batch, task.new_optimizer())
    return torch.cat([p.grad.flatten() for p in task.parameters() if p.requires_grad])


@pytest.mark.parametrize(
    "settings",
    [
        *([f"model.name={name}"] for name in ("unet", "unet2plus", "unet3plus", "unet-resnet18")),
        ["task=classification", LABELS, "model.name=mobilenetv3_small_050", "model.pretrained=false"],
        ["task=detection", LABELS, "model.name=yolov6-n"],
    ],
)
def test_one_image_moves_a_step_by_no_more_than_the_clip(settings):
    width = [] if "unet" in settings[-1] and "resnet" not in settings[-1] else ["model.width=null"]
    task = build_task(load_study("demo", [*PRIVATE, "privacy.clip=0.001", "precision=fp32", *settings, *width]))
    assert not task.batch_norm_names()
    private = PrivateGradients(task.study.privacy, cases=80, batch_size=8, noise_multiplier=1e-12)
    with_it, without_it = (8 * gradient_of(task, some_batch(count), private) for count in (3, 2))
    assert (with_it - without_it).norm() == pytest.approx(0.001, rel=0.01)


def test_lightning_steps_with_the_private_gradient_and_no_other(hospitals):
    settings = [*PRIVATE, "privacy.clip=0.001", "optimizer={name: sgd, learning_rate: 1, weight_decay: 0}"]
    trainer = local_trainer(load_study("demo", settings), hospitals["c"], "c")
    trainer.noise_multiplier, before = 1e-12, trainer.task.weights()
    assert trainer.train("key", (0.1, 0.1), epochs=1) == 0
    moved = np.sqrt(sum(np.square(tensor - before[name]).sum() for name, tensor in trainer.task.weights().items()))
    assert 1e-4 < moved < 0.05  # Four steps with momentum, each of at most a few clips.


def test_noise_and_sampling_have_the_right_size_and_ignore_the_seed():
    task, noises, plans = build_task(load_study("demo", PRIVATE)), [], []
    for _ in range(2):
        torch.manual_seed(0)
        private = PrivateGradients(task.study.privacy, cases=800, batch_size=8, noise_multiplier=3)
        plans.append(private.batches(epochs=2))
        torch.manual_seed(0)
        noises.append(8 * gradient_of(task, {}, private))
    assert noises[0].std() == pytest.approx(3, rel=0.03) and abs(torch.corrcoef(torch.stack(noises))[0, 1]) < 0.05
    sizes = [len(batch) for batch in plans[0]]
    assert len(sizes) == 200 and 7 < np.mean(sizes) < 9 and 4 < np.var(sizes) < 14
    assert sizes != [len(batch) for batch in plans[1]]


def test_the_noise_fits_the_budget_by_another_accountant_too():
    noise = noise_for(Privacy(epsilon=3), 0.05, 200)
    other = PRVAccountant()
    other.history = [(noise, 0.05, 200)]
    assert 2.5 < other.get_epsilon(1e-5) < epsilon_of([Steps(noise, 0.05, 100)] * 2, 1e-5) <= 3


@pytest.mark.parametrize(("epsilon", "delta"), [(0.05, 1e-12), (100, 1e-3)])
@pytest.mark.parametrize(("rate", "steps"), [(1, 10), (0.01, 5000)])
def test_every_budget_that_a_study_may_ask_for_can_be_met(epsilon, delta, rate, steps):
    noise = noise_for(Privacy(epsilon=epsilon, delta=delta), rate, steps)
    assert 0.98 * epsilon < epsilon_of([Steps(noise, rate, steps)], delta) <= epsilon


def test_a_sites_secret_changes_its_update_and_repeats_it(tiny_study, hospitals):
    def update(secret):
        trainer = local_trainer(load_study(tiny_study, ["epochs=1"]), next(iter(hospitals.values())), "a")
        trainer.data.secret = secret
        trainer.train_round(1)
        return np.concatenate([tensor.ravel() for tensor in trainer.task.update().values()])

    assert np.array_equal(first := update(b"one"), update(b"one"))
    assert not np.allclose(first, update(b"two"))


@pytest.mark.parametrize("setting", ["balance=oversample", "strategy=fedbn", "baselines=true", "fine_tune_epochs=1"])
def test_what_would_escape_the_budget_is_refused(setting):
    with pytest.raises(StudyError, match="under differential privacy"):
        load_study("demo", [*PRIVATE, setting])


def test_a_network_that_keeps_statistics_is_refused(monkeypatch):
    class Remembering(torch.nn.Conv2d):
        def forward(self, images):
            self.seen += images.mean()
            return super().forward(images)

    network = Remembering(1, 1, 1)
    network.register_buffer("seen", torch.zeros(()))
    monkeypatch.setattr("fedscan.models.unet.build", lambda study, start: network)
    monkeypatch.setattr("opacus.validators.ModuleValidator.fix", lambda module: module)
    with pytest.raises(StudyError, match="keeps statistics of its images in seen"):
        refuse_unfit_network(build_task(load_study("demo", PRIVATE)))


def test_a_policy_can_require_it():
    Policy(max_epsilon=8).admit(load_study("demo", PRIVATE))
    for settings in ([], [*PRIVATE, "privacy.epsilon=9"], [*PRIVATE, "privacy.delta=1e-3"]):
        with pytest.raises(RunError, match="requires differential privacy"):
            Policy(max_epsilon=8).admit(load_study("demo", settings))


def test_the_account_outlives_resumes_and_jobs_and_training_stops_at_the_budget(hospitals, tmp_path, monkeypatch):
    account = tmp_path / "privacy.jsonl"
    monkeypatch.setattr("fedscan.federation.paths.RunPaths.privacy_ledger", account)  # As a real site keeps it.
    sites, settings = {"c": hospitals["c"]}, [*PRIVATE, "epochs=1", "rounds=3"]
    first = run_study("demo", sites, tmp_path / "first", *settings, "privacy.epsilon=4")
    assert len(first.rounds) == 3 and 3.9 < first.sites["c"].privacy.epsilon <= 4 and not first.rounds[0].loss
    lines = account.read_text()
    resumed = run_study("demo", sites, tmp_path / "first", *settings, "privacy.epsilon=4", "rounds=5", resume=True)
    assert len(resumed.rounds) == 3 and account.read_text() == lines
    with pytest.raises(RunError, match=r"already spent ε = (3.9|4.0)"):
        run_study("demo", sites, tmp_path / "second", *settings, "privacy.epsilon=4", "dataset=renamed")
    third = run_study("demo", sites, tmp_path / "third", *settings, "privacy.epsilon=6", "rounds=6")
    spent = third.sites["c"].privacy
    assert 0 < len(third.rounds) < 6 and 3.9 < spent.before_this_run < spent.epsilon <= 6
    assert account.read_text().startswith(lines)
    assert "Training stopped after round" in (tmp_path / "third" / "sites" / "c" / "report.html").read_text()
