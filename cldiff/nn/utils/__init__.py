"""Tools for a model's parameters, and for sequences of unequal length."""

from cldiff.nn.utils import rnn as rnn
from cldiff.nn.utils.parameters import clip_grad_norm_ as clip_grad_norm_
from cldiff.nn.utils.parameters import clip_grad_value_ as clip_grad_value_
from cldiff.nn.utils.parameters import get_total_norm as get_total_norm
from cldiff.nn.utils.parameters import parameters_to_vector as parameters_to_vector
from cldiff.nn.utils.parameters import vector_to_parameters as vector_to_parameters
