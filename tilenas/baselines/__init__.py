"""The models that a searched network is compared with."""

from typing import TYPE_CHECKING

from tilenas.utils.recipes import Registry

if TYPE_CHECKING:
    from tilenas.core.learner import Learner

BASELINES: "Registry[Learner]" = Registry(
    "model",
    {
        "majority": "tilenas.baselines.linear:Majority",
        "mean": "tilenas.baselines.linear:Mean",
        "ridge": "tilenas.baselines.linear:RidgeRegression",
        "forest": "tilenas.baselines.trees:Forest",
        "boosted-trees": "tilenas.baselines.trees:BoostedTrees",
        "svm-linear": "tilenas.baselines.svm:LinearSvm",
        "svm-logistic": "tilenas.baselines.svm:LogisticSvm",
        "svm-rbf": "tilenas.baselines.svm:RbfSvm",
        "mlp": "tilenas.baselines.mlp:Mlp",
        "mlp-deep": "tilenas.baselines.mlp:DeepMlp",
        "resnet18s": "tilenas.baselines.vision:Resnet18S",
        "resnet34s": "tilenas.baselines.vision:Resnet34S",
        "squeezenet1s": "tilenas.baselines.vision:SqueezeNet1S",
        "sutd-cell": "tilenas.baselines.published:SutdCell",
        "m1-cnn": "tilenas.baselines.published:M1Cnn",
        "m2-cnn-i": "tilenas.baselines.published:M2CnnI",
        "m2-cnn-ii": "tilenas.baselines.published:M2CnnII",
    },
)
