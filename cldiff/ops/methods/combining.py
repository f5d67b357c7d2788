"""The methods of Tensor that combine elements along dimensions."""

from cldiff.ops.arguments import in_place
from cldiff.ops.casting import ignores_autocast
from cldiff.ops.neural import network
from cldiff.ops.products import matrix
from cldiff.ops.products import ranked as products
from cldiff.ops.reducing import counting, extremes, reductions, samples, scans, sorting, statistics
from cldiff.tensors.core import TensorCore


class CombiningMethods(TensorCore):
    """Reductions, scans, sorts and products."""

    __slots__ = ()

    sum = reductions.sum
    nansum = reductions.nansum
    mean = reductions.mean
    nanmean = reductions.nanmean
    prod = reductions.prod
    logsumexp = reductions.logsumexp
    any = reductions.any
    all = reductions.all
    count_nonzero = reductions.count_nonzero
    sum_to_size = reductions.sum_to_size

    max = extremes.max
    min = extremes.min
    amax = extremes.amax
    amin = extremes.amin
    aminmax = extremes.aminmax
    argmax = extremes.argmax
    argmin = extremes.argmin

    var = statistics.var
    std = statistics.std
    norm = statistics.norm
    dist = statistics.dist
    renorm, renorm_ = statistics.renorm, in_place(statistics.renorm)
    cov = samples.cov
    corrcoef = samples.corrcoef
    histc = samples.histc
    histogram = samples.histogram

    cumsum, cumsum_ = scans.cumsum, in_place(scans.cumsum)
    cumprod, cumprod_ = scans.cumprod, in_place(scans.cumprod)
    cummax = scans.cummax
    cummin = scans.cummin
    diff = scans.diff
    logcumsumexp = scans.logcumsumexp

    sort = sorting.sort
    argsort = sorting.argsort
    topk = sorting.topk
    kthvalue = sorting.kthvalue
    median = sorting.median
    nanmedian = sorting.nanmedian
    mode = sorting.mode
    msort = sorting.msort

    unique = counting.unique
    bincount = counting.bincount
    quantile = counting.quantile
    nanquantile = counting.nanquantile
    unique_consecutive = counting.unique_consecutive

    matmul = matrix.matmul
    mm = products.mm
    bmm = products.bmm
    mv = products.mv
    dot = products.dot
    inner = products.inner
    outer = products.outer
    addmm, addmm_ = products.addmm, in_place(ignores_autocast(products.addmm))
    addmv, addmv_ = products.addmv, in_place(ignores_autocast(products.addmv))
    baddbmm, baddbmm_ = products.baddbmm, in_place(ignores_autocast(products.baddbmm))
    kron = products.kron
    cross = products.cross
    trace = products.trace
    vdot = products.vdot
    addbmm, addbmm_ = products.addbmm, in_place(ignores_autocast(products.addbmm))
    addr, addr_ = products.addr, in_place(ignores_autocast(products.addr))

    softmax = reductions.along_dims(network.softmax)
    log_softmax = reductions.along_dims(network.log_softmax)
