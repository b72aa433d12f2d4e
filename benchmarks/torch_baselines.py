"""The same jobs in plain float32 torch. Run as a script, it is the whole two-run comparison."""

import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

EPOCHS, BATCH = 80, 64


def beta_nll(mean, log_var, y, beta=0.5):
    variance = log_var.exp()
    return (variance.detach() ** beta * 0.5 * ((y - mean).square() / variance + log_var)).mean()


def network(inputs=1, hidden=(64, 64)):
    widths = [inputs, *hidden]
    layers = [part for pair in map(nn.Linear, widths, widths[1:]) for part in (pair, nn.ReLU())]
    return nn.Sequential(*layers, nn.Linear(widths[-1], 2))


def descend(net, optimizer, batches, beta=0.5):
    for x, y in batches:
        optimizer.zero_grad()
        beta_nll(*net(x).chunk(2, dim=-1), y, beta).backward()
        optimizer.step()


def loader_loop(x, y, beta=0.5):
    """The loop that torchregress's documentation shows: a DataLoader and the default Adam."""
    net = network()
    optimizer = torch.optim.Adam(net.parameters(), lr=1e-3)
    loader = DataLoader(TensorDataset(x, y), batch_size=BATCH, shuffle=True)
    for _ in range(EPOCHS):
        descend(net, optimizer, loader, beta)
    return net


def tuned_loop(x, y, hidden=(64, 64), epochs=EPOCHS, batch=BATCH):
    """Fused Adam, and batches sliced from one shuffled copy."""
    net = network(x.shape[1], hidden).to(x.device)
    optimizer = torch.optim.Adam(net.parameters(), lr=1e-3, fused=True)
    for _ in range(epochs):
        order = torch.randperm(len(x), device=x.device)
        descend(net, optimizer, zip(x[order].split(batch), y[order].split(batch), strict=True))
    return next(net.parameters()).sum().item()  # waits for the device


def stacked_loop(x, y, runs):
    """All the nets at once, through `baddbmm`."""

    def parameter(rows, columns, fan_in):
        values = torch.rand(runs, rows, columns, device=x.device) * 2 - 1
        return (values * fan_in**-0.5).requires_grad_()

    layers = [(parameter(a, b, a), parameter(1, b, a)) for a, b in ((1, 64), (64, 64), (64, 2))]

    def net(h):
        for weight, bias in layers[:-1]:
            h = torch.baddbmm(bias, h, weight).relu_()
        return torch.baddbmm(layers[-1][1], h, layers[-1][0])

    optimizer = torch.optim.Adam([p for layer in layers for p in layer], lr=1e-3, fused=True)
    for _ in range(EPOCHS):
        order = torch.rand(runs, len(x), device=x.device).argsort(dim=1)
        batches = zip(x[order].split(BATCH, dim=1), y[order].split(BATCH, dim=1), strict=True)
        descend(net, optimizer, batches)
    return layers[0][0].sum().item()


class PlainHead:
    """The normal equations with an intercept, factorised for each prediction."""

    def __init__(self, width, noise=0.01, forgetting=1.0, device="cpu", outputs=1):
        self.precision = torch.eye(width + 1, device=device)
        self.shift = torch.zeros(width + 1, outputs, device=device)
        self.noise, self.forgetting = noise, forgetting

    def partial_fit(self, x, y):
        phi, options = nn.functional.pad(x, (0, 1), value=1.0), {"alpha": 1 / self.noise}
        self.precision = self.precision.addmm(phi.T, phi, beta=self.forgetting, **options)
        self.shift = self.shift.addmm(phi.T, y, beta=self.forgetting, **options)
        return self

    def predict(self, x):
        phi = nn.functional.pad(x, (0, 1), value=1.0)
        factor = torch.linalg.cholesky_ex(self.precision).L
        mean = phi @ torch.cholesky_solve(self.shift, factor)
        if len(x) > 4 * len(factor):  # whichever way is faster
            spread = torch.linalg.vecdot(phi @ torch.cholesky_inverse(factor), phi)
        else:
            spread = torch.linalg.solve_triangular(factor, phi.T, upper=False).square().sum(0)
        return mean, (spread + self.noise).sqrt()


def fan_data(rows=2000):
    x = torch.rand(rows, 1, generator=torch.Generator().manual_seed(0)) * 4 - 2
    return x, 2 * x + (0.15 + 0.45 * x.abs()) * torch.randn(rows, 1)


if __name__ == "__main__":
    x, y = fan_data()
    for beta in (0.0, 0.5):
        with torch.enable_grad():
            net = loader_loop(x[:1500], y[:1500], beta)
        print(beta_nll(*net(x[1500:]).chunk(2, dim=1), y[1500:], 0.0).item())
