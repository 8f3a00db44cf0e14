"""Active inference: learn which groups are worth switching on (Liu and He, section 4)."""

from pgmvid.active.baselines import by_entropy, by_label_change, by_oracle, by_random, by_score
from pgmvid.active.policies import Policy, load_policy
from pgmvid.active.pool import Pool
from pgmvid.active.selection import Selection, Step, select, select_steps
from pgmvid.active.state import State
from pgmvid.active.training import METHODS, learn_policies, learn_policy

__all__ = [
    "METHODS",
    "Policy",
    "Pool",
    "Selection",
    "State",
    "Step",
    "by_entropy",
    "by_label_change",
    "by_oracle",
    "by_random",
    "by_score",
    "learn_policies",
    "learn_policy",
    "load_policy",
    "select",
    "select_steps",
]
