from .exact import Exact as Exact
from .mixture import Mixture as Mixture
from .predictive import Predictive as Predictive
from .protocol import Family as Family
from .protocol import Model as Model
from .protocol import SamplingForm as SamplingForm
