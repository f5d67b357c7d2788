"""An LSTM with tied weights learns a text, by truncated backpropagation through time."""

import torch
from torch import nn, optim

torch.manual_seed(0)
device = torch.device("cuda" if torch.cuda.is_available() else "cpu")

text = "the quick brown fox jumps over the lazy dog and runs far away. " * 16
alphabet = sorted(set(text))
batch_size, window = 7, 8
tokens = torch.tensor([alphabet.index(letter) for letter in text])
columns = tokens.view(batch_size, -1).t().contiguous().to(device)


class LanguageModel(nn.Module):
    def __init__(self, symbols, width=32):
        super().__init__()
        self.embedding = nn.Embedding(symbols, width)
        self.dropout = nn.Dropout(0.1)
        self.lstm = nn.LSTM(width, width)
        self.head = nn.Linear(width, symbols)
        self.head.weight = self.embedding.weight
        nn.init.uniform_(self.embedding.weight, -0.5, 0.5)

    def forward(self, x, state):
        output, state = self.lstm(self.dropout(self.embedding(x)), state)
        return self.head(output), state


model = LanguageModel(len(alphabet)).to(device)
criterion = nn.CrossEntropyLoss()
optimizer = optim.RMSprop(model.parameters(), lr=1e-2)
scheduler = optim.lr_scheduler.StepLR(optimizer, step_size=2, gamma=0.5)
history = []
for _ in range(4):
    model.train()
    state = tuple(torch.zeros(1, batch_size, 32, device=device) for _ in range(2))
    for start in range(0, len(columns) - window, window):
        logits, state = model(columns[start : start + window], tuple(x.detach() for x in state))
        targets = columns[start + 1 : start + window + 1]
        loss = criterion(logits.view(-1, len(alphabet)), targets.view(-1))
        optimizer.zero_grad()
        loss.backward()
        nn.utils.clip_grad_norm_(model.parameters(), 0.5)
        optimizer.step()
        history.append(loss.item())
    scheduler.step()

# In nats a letter. A model that sees only the last letter cannot get below 0.96.
before, after = history[0], sum(history[-5:]) / 5
