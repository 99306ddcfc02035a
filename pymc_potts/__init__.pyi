from .graph.graph import Graph as Graph
from .normalizer.choose import log_normalizer as log_normalizer
from .normalizer.curve import LogNormalizer as LogNormalizer
from .simulation import simulate as simulate
from .parallel import threads as threads
