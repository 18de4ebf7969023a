"""Networks that people serve on CPUs, beyond the image classifiers that torchvision and timm know by name.

The model libraries take seconds to import, so each network imports its own when it is built.
"""

from bench.networks import held_out, speech, tabular, text, vision

SERVED = text.NETWORKS | speech.NETWORKS | vision.NETWORKS | tabular.NETWORKS
NETWORKS = SERVED | held_out.NETWORKS
