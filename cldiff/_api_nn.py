"""Public names."""

from cldiff import nn as nn
from cldiff import optim as optim
