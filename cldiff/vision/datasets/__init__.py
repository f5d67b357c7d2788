"""Data sets of images, in torchvision's folder layout."""

from cldiff import paths
from cldiff.vision.datasets.cifar import CIFAR10, CIFAR100
from cldiff.vision.datasets.fakedata import FakeData
from cldiff.vision.datasets.folder import DatasetFolder, ImageFolder
from cldiff.vision.datasets.mnist import KMNIST, MNIST, FashionMNIST
from cldiff.vision.datasets.svhn import SVHN
from cldiff.vision.datasets.vision import VisionDataset

__all__ = [
    "CIFAR10",
    "CIFAR100",
    "KMNIST",
    "MNIST",
    "SVHN",
    "DatasetFolder",
    "FakeData",
    "FashionMNIST",
    "ImageFolder",
    "VisionDataset",
]

paths.complete(__name__)
