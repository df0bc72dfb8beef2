"""What audits report in torch.optim, each shown with torch alone.

A function takes `make(params)`, which builds the optimiser, and says whether the fault is there.
"""

import copy

import torch


def _ones(*shape, dtype=torch.float64):
    return torch.ones(shape, dtype=dtype, requires_grad=True)


def _every_row(grad):
    return torch.sparse_coo_tensor(torch.arange(len(grad))[None], grad, grad.shape, check_invariants=True)


def _stepped(make, param, grad, steps=1):
    """The gradient is handed over in the form that the optimiser takes."""
    optimizer = make([param])

    def closure():
        param.grad = _every_row(grad) if isinstance(optimizer, torch.optim.SparseAdam) else grad.clone()
        return (param.detach() * grad).sum().abs().double()

    for _ in range(steps):
        optimizer.step(closure)
    return optimizer


def _raises(error, run):
    try:
        run()
    except error:
        return True
    return False


def float16_after(make, gradient, steps=8):
    """An element of a parameter, after steps with one gradient."""
    param = _ones(8, 8, dtype=torch.float16)
    _stepped(make, param, torch.full_like(param, gradient), steps)
    return param[0, 0].item()


def not_finite_in_float16(make):
    """Under zero gradients, at once or after others: an eps, or a difference, rounds to 0."""
    param = _ones(8, 8, dtype=torch.float16)
    optimizer = _stepped(make, param, torch.zeros_like(param), 8)
    if isinstance(optimizer, torch.optim.LBFGS):  # 1/(y·s) overflows once the steps are small
        param = _ones(8, 8, dtype=torch.float16)
        optimizer = make([param])

        def closure():
            optimizer.zero_grad()
            loss = (param**2).sum() / 2
            loss.backward()
            return loss

        for _ in range(8):
            optimizer.step(closure)
    return not param.isfinite().all()


def differs_in_float16(make, plain, gradient):
    """One form overflows or underflows where the other does not."""
    ours, theirs = (torch.tensor(float16_after(one, gradient, 1)) for one in (make, plain))
    return not torch.isclose(ours, theirs, atol=0.01, equal_nan=True)


def loading_changes_dtypes(make):
    """`load_state_dict` casts all state but the step to the parameter's dtype."""
    wide, narrow = _ones(8, 8, dtype=torch.float32), _ones(8, 8, dtype=torch.bfloat16)
    old, new = make([narrow, wide]), make([narrow, wide])

    def closure():
        narrow.grad, wide.grad = narrow.detach().clone(), wide.detach().clone()
        return (narrow.detach() ** 2 + wide.detach() ** 2).sum() / 2

    old.step(closure)
    new.load_state_dict(copy.deepcopy(old.state_dict()))
    return any(
        torch.is_tensor(value) and value.dtype != new.state[narrow][key].dtype
        for key, value in old.state[narrow].items()
    )


def skips_16_bit_elements(make):
    param = _ones(64, dtype=torch.bfloat16)
    _stepped(make, param, torch.ones_like(param))
    return param[0].item() == 1


def raises_on_a_late_gradient(make):
    late, early = _ones(4), _ones(4)
    optimizer, early.grad = make([late, early]), torch.ones_like(early)
    optimizer.step()
    late.grad = torch.ones_like(late)
    return _raises(TypeError, optimizer.step)


def raises_on_a_transposed_matrix(make):
    param = torch.ones(3, 4).T.requires_grad_()
    return _raises(RuntimeError, lambda: _stepped(make, param, torch.ones_like(param)))


def refuses(make, dtype=torch.float64, sparse=False):
    param = _ones(4, dtype=dtype)
    param.grad = torch.ones_like(param).to_sparse() if sparse else torch.ones_like(param)
    return _raises(RuntimeError, lambda: make([param]).step())


def ignores_strides(make, view):
    """With a gradient stored by columns, or a parameter that is every other element of a tensor."""
    grad = torch.arange(64.0).reshape(8, 8) % 3 - 1 + torch.ones(8, 8).triu() / 2
    usual = torch.zeros(8, 8, requires_grad=True)
    param = (torch.zeros(8, 8, 2)[..., 0] if view else torch.zeros(8, 8)).requires_grad_()
    _stepped(make, usual, grad)
    _stepped(make, param, grad if view else grad.T.contiguous().T)
    return not torch.allclose(param, usual)


def changes_the_gradient(make):
    param = _ones(4)
    _stepped(make, param, torch.ones_like(param))
    return not torch.equal(param.grad, torch.ones_like(param))
