import pytest
import torch
from torch.testing import assert_close

from gsda.attacks.goal import Goal
from gsda.training.spectral_at import half_attacked
from gsda.training.victims import Batch


def shown(victim, clean, labels, augment=lambda points: points, **options):
    """Each cloud's attacked version and the one that is left alone."""
    batch = Batch(victim, 10, clean.repeat(2, 1, 1), labels.repeat(2), None, augment)
    defaults = {"steps": 3, "epsilon": 0.3, "k": 10, "targeted": True}
    return half_attacked(batch, **defaults | options).chunk(2)


@pytest.mark.parametrize("targeted", [True, False])
def test_half_of_the_augmented_clouds_lose_confidence_within_the_budget(victim, known, targeted):
    clean, labels = known
    attacked, plain = shown(victim, clean, labels, lambda points: 0.95 * points, targeted=targeted)
    assert_close(plain, 0.95 * clean)
    assert (attacked - plain).norm(dim=(1, 2)).max() <= 0.3 * (96 / 1024) ** 0.5 + 1e-6
    doubt = Goal(labels).log_odds
    assert doubt(victim(attacked)).mean() > doubt(victim(plain)).mean()


def test_a_cloud_that_is_already_misjudged_stays(victim, known):
    clean, labels = known
    assert_close(shown(victim, clean, (labels + 1) % 10)[0], clean)


def test_the_target_is_drawn_from_all_wrong_classes():
    """Class c's logit is point c's height, so the point that rises most names the target."""
    model = torch.nn.Identity()
    model.forward = lambda points: points[:, :10, 1] + 20 * (torch.arange(10) == 4)
    clean = torch.rand(1, 32, 3).repeat(200, 1, 1)
    attacked, _ = shown(model, clean, torch.full((200,), 4), steps=1)
    assert set((attacked - clean)[:, :10, 1].argmax(1).tolist()) == set(range(10)) - {4}
