"""Defines models of text and sound, each as a library and as a person would write it."""
# mypy: allow-subclassing-any, allow-untyped-defs, allow-untyped-calls

import torch
import transformers
from torch import nn
from torch.nn import functional as F

WORDS, WIDTH, HEADS = 60, 32, 4
SIZES = {"vocab_size": WORDS, "hidden_size": WIDTH, "num_hidden_layers": 2, "num_attention_heads": HEADS}
SPECIAL = {"pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2}
ROTARY = {"intermediate_size": 48, "num_key_value_heads": 2, "rms_norm_eps": 1e-5, "rope_theta": 10000.0}


def box(**children):
    module = nn.Module()
    for name, child in children.items():
        setattr(module, name, child)
    return module


def repeated(make, count=2):
    return nn.ModuleList(make() for _ in range(count))


def attend(*parts, causal=False, rotate=None, **settings):
    q, k, v = (part.unflatten(-1, (-1, WIDTH // HEADS)).transpose(1, 2) for part in parts)
    if rotate:
        q, k = rotate(q), rotate(k)
    mixed = F.scaled_dot_product_attention(q, k, v, is_causal=causal, enable_gqa=True, **settings)
    return mixed.transpose(1, 2).flatten(2)


def rotate_neighbours(x):
    angle = torch.arange(x.shape[-2])[:, None] * 10000.0 ** (-torch.arange(4) / 4)
    a, b = x[..., 0::2], x[..., 1::2]
    return torch.stack([a * angle.cos() - b * angle.sin(), a * angle.sin() + b * angle.cos()], -1).flatten(-2)


def library_gpt2():
    config = transformers.GPT2Config(**SIZES, **SPECIAL, n_positions=20, activation_function="relu")
    return transformers.GPT2LMHeadModel(config)


class LectureGpt(nn.Module):
    def __init__(self):
        super().__init__()

        def head():
            return box(**{name: nn.Linear(WIDTH, 8) for name in ("key", "query", "value")})

        def block():
            attention = box(heads=repeated(head, HEADS), proj=nn.Linear(WIDTH, WIDTH))
            net = nn.Sequential(nn.Linear(WIDTH, 4 * WIDTH), nn.ReLU(), nn.Linear(4 * WIDTH, WIDTH))
            return box(sa=attention, ffwd=box(net=net), ln1=nn.LayerNorm(WIDTH), ln2=nn.LayerNorm(WIDTH))

        self.token_embedding_table, self.position_embedding_table = nn.Embedding(WORDS, WIDTH), nn.Embedding(20, WIDTH)
        self.blocks, self.ln_f, self.lm_head = repeated(block), nn.LayerNorm(WIDTH), nn.Linear(WIDTH, WORDS, False)
        self.lm_head.weight = self.token_embedding_table.weight

    def forward(self, idx, targets=None):
        x = self.token_embedding_table(idx) + self.position_embedding_table(torch.arange(idx.shape[1]))
        for block in self.blocks:
            h = block.ln1(x)
            heads = [attend(one.query(h), one.key(h), one.value(h), causal=True) for one in block.sa.heads]
            x = x + block.sa.proj(torch.cat(heads, -1))
            x = x + block.ffwd.net(block.ln2(x))
        return self.lm_head(self.ln_f(x))


class AudioEncoder(nn.Module):
    def __init__(self):
        super().__init__()

        def block():
            names = ("query", "key", "value", "out")
            attention = box(**{name: nn.Linear(WIDTH, WIDTH, bias=name != "key") for name in names})
            mlp = nn.Sequential(nn.Linear(WIDTH, 48), nn.GELU(), nn.Linear(48, WIDTH))
            return box(attn=attention, attn_ln=nn.LayerNorm(WIDTH), mlp=mlp, mlp_ln=nn.LayerNorm(WIDTH))

        self.conv1, self.conv2 = nn.Conv1d(10, WIDTH, 3, padding=1), nn.Conv1d(WIDTH, WIDTH, 3, 2, 1)
        self.register_buffer("positional_embedding", torch.arange(12.0 * WIDTH).view(12, WIDTH).sin())
        self.blocks, self.ln_post = repeated(block), nn.LayerNorm(WIDTH)

    def forward(self, x):
        x = F.gelu(self.conv2(F.gelu(self.conv1(x)))).transpose(1, 2) + self.positional_embedding
        for block in self.blocks:
            h = block.attn_ln(x)
            x = x + block.attn.out(attend(block.attn.query(h), block.attn.key(h), block.attn.value(h)))
            x = x + block.mlp(block.mlp_ln(x))
        return self.ln_post(x)


def library_whisper():
    from transformers.models.whisper.modeling_whisper import WhisperEncoder

    sizes = {"encoder_layers": 2, "encoder_attention_heads": HEADS, "encoder_ffn_dim": 48, "max_source_positions": 12}
    return WhisperEncoder(transformers.WhisperConfig(d_model=WIDTH, num_mel_bins=10, **sizes))


def library_mistral():
    return transformers.MistralForCausalLM(transformers.MistralConfig(**SIZES, **SPECIAL, **ROTARY))


class FastDecoder(nn.Module):
    def __init__(self):
        super().__init__()

        def block():
            attention = box(wqkv=nn.Linear(WIDTH, 64, False), wo=nn.Linear(WIDTH, WIDTH, False))
            norms = {name: nn.RMSNorm(WIDTH, 1e-5) for name in ("ffn_norm", "attention_norm")}
            return box(attention=attention, feed_forward=self.make_feed(), **norms)

        self.tok_embeddings, self.layers = nn.Embedding(WORDS, WIDTH), repeated(block)
        self.norm, self.output = nn.RMSNorm(WIDTH, 1e-5), nn.Linear(WIDTH, WORDS, False)

    def make_feed(self):
        return box(w1=nn.Linear(WIDTH, 48, False), w3=nn.Linear(WIDTH, 48, False), w2=nn.Linear(48, WIDTH, False))

    def feed(self, mlp, x):
        return mlp.w2(F.silu(mlp.w1(x)) * mlp.w3(x))

    def forward(self, idx):
        x = self.tok_embeddings(idx)
        for block in self.layers:
            parts = block.attention.wqkv(block.attention_norm(x)).split([WIDTH, 16, 16], -1)
            x = x + block.attention.wo(attend(*parts, causal=True, rotate=rotate_neighbours))
            x = x + self.feed(block.feed_forward, block.ffn_norm(x))
        return self.output(self.norm(x))


class ListedExperts(FastDecoder):
    def make_feed(self):
        return box(experts=repeated(super().make_feed, 4), gate=nn.Linear(WIDTH, 4, False))

    def feed(self, mlp, x):
        rows = x.flatten(0, 1)
        scores, chosen = mlp.gate(rows).topk(2)
        result = torch.zeros_like(rows)
        for number, expert in enumerate(mlp.experts):
            row, rank = torch.where(chosen == number)
            result[row] += scores.softmax(-1)[row, rank, None] * FastDecoder.feed(self, expert, rows[row])
        return result.view_as(x)


def library_mixtral():
    config = transformers.MixtralConfig(**SIZES, **SPECIAL, **ROTARY, num_local_experts=4)
    return transformers.MixtralForCausalLM(config)


def library_opt():
    config = transformers.OPTConfig(**SIZES, **SPECIAL, ffn_dim=48, max_position_embeddings=20)
    return transformers.OPTForCausalLM(config)


class StockLanguageModel(nn.Module):
    def __init__(self):
        super().__init__()
        layer = nn.TransformerEncoderLayer(WIDTH, HEADS, 48, batch_first=True, norm_first=True)
        self.encoder, self.pos_encoder = nn.Embedding(WORDS, WIDTH), nn.Parameter(torch.zeros(22, WIDTH))
        self.transformer_encoder = nn.TransformerEncoder(layer, 2, nn.LayerNorm(WIDTH), enable_nested_tensor=False)

    def forward(self, src):
        mask = nn.Transformer.generate_square_subsequent_mask(src.shape[1])
        x = self.transformer_encoder(self.encoder(src) + self.pos_encoder[2 : 2 + src.shape[1]], mask)
        return x @ self.encoder.weight.T


class ImageStyleTextCnn(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed = nn.Embedding(WORDS, 16)
        self.convs = nn.ModuleList(nn.Conv2d(1, 10, (size, 16)) for size in (3, 4, 5))
        self.fc1 = nn.Linear(30, 4)

    def forward(self, x):
        x = self.embed(x)[:, None]
        return self.fc1(torch.cat([conv(x).relu().amax((2, 3)) for conv in self.convs], 1))


class SequenceStyleTextCnn(nn.Module):
    def __init__(self):
        super().__init__()
        self.embedding = nn.Embedding(WORDS, 16)
        self.conv_0, self.conv_1, self.conv_2 = (nn.Conv1d(16, 10, size) for size in (3, 4, 5))
        self.fc = nn.Linear(30, 4)

    def forward(self, text):
        x = self.embedding(text).transpose(1, 2)
        return self.fc(torch.cat([conv(x).relu().amax(2) for conv in (self.conv_0, self.conv_1, self.conv_2)], 1))


class DeepTagger(nn.Module):
    def __init__(self):
        super().__init__()
        self.word_embeds, self.lstm = nn.Embedding(WORDS, 24), nn.LSTM(24, 12, 2, batch_first=True, bidirectional=True)
        self.hidden2tag = nn.Linear(24, 5)

    def forward(self, sentence, lengths):
        packed = nn.utils.rnn.pack_padded_sequence(self.word_embeds(sentence), lengths, True, enforce_sorted=False)
        return self.hidden2tag(nn.utils.rnn.pad_packed_sequence(self.lstm(packed)[0], True)[0])


class StackedTagger(nn.Module):
    def __init__(self):
        super().__init__()
        self.lookup = nn.Embedding(WORDS, 24)
        self.rnns = repeated(lambda: nn.LSTM(24, 12, batch_first=True, bidirectional=True))
        self.scorer = nn.Linear(24, 5)

    def forward(self, words, lens):
        x = nn.utils.rnn.pack_padded_sequence(self.lookup(words), lens, True, enforce_sorted=False)
        for rnn in self.rnns:
            x = rnn(x)[0]
        return self.scorer(nn.utils.rnn.pad_packed_sequence(x, True)[0])


class TutorialTranslator(nn.Module):
    def __init__(self):
        super().__init__()
        attention = box(Wa=nn.Linear(16, 16), Ua=nn.Linear(16, 16), Va=nn.Linear(16, 1))
        self.encoder = box(embedding=nn.Embedding(WORDS, 16), gru=nn.GRU(16, 16, batch_first=True))
        gru = nn.GRU(32, 16, batch_first=True)
        self.decoder = box(embedding=nn.Embedding(50, 16), attention=attention, gru=gru, out=nn.Linear(16, 50))

    def forward(self, input_tensor, target_tensor):
        keys, hidden = self.encoder.gru(self.encoder.embedding(input_tensor))
        attention, outputs = self.decoder.attention, []
        for word in self.decoder.embedding(target_tensor).split(1, 1):
            weights = attention.Va((attention.Wa(hidden.transpose(0, 1)) + attention.Ua(keys)).tanh()).softmax(1)
            output, hidden = self.decoder.gru(torch.cat([word, weights.transpose(1, 2) @ keys], 2), hidden)
            outputs.append(self.decoder.out(output))
        return torch.cat(outputs, 1)


class CellTranslator(nn.Module):
    def __init__(self):
        super().__init__()
        self.src_embed, self.trg_embed = nn.Embedding(WORDS, 16), nn.Embedding(50, 16)
        self.rnn, self.cell = nn.GRU(16, 16, batch_first=True), nn.GRUCell(32, 16)
        self.key_layer, self.query_layer, self.energy_layer = nn.Linear(16, 16), nn.Linear(16, 16), nn.Linear(16, 1)
        self.generator = nn.Linear(16, 50)

    def forward(self, src, trg):
        memory, (state,) = self.rnn(self.src_embed(src))
        keys, states = self.key_layer(memory), []
        for word in self.trg_embed(trg).unbind(1):
            weights = self.energy_layer((keys + self.query_layer(state)[:, None]).tanh()).softmax(1)
            state = self.cell(torch.cat([word, (weights * memory).sum(1)], 1), state)
            states.append(state)
        return self.generator(torch.stack(states, 1))


class ScratchRnn(nn.Module):
    def __init__(self):
        super().__init__()
        shapes = {"W_xh": (9, 20), "W_hh": (20, 20), "b_h": (20,), "W_hq": (20, 9), "b_q": (9,)}
        for name, shape in shapes.items():
            setattr(self, name, nn.Parameter(torch.zeros(shape)))

    def forward(self, inputs):
        state, outputs = torch.zeros(len(inputs), 20), []
        for step in inputs.unbind(1):
            state = (step @ self.W_xh + state @ self.W_hh + self.b_h).tanh()
            outputs.append(state @ self.W_hq + self.b_q)
        return torch.stack(outputs, 1)


class ConciseRnn(nn.Module):
    def __init__(self):
        super().__init__()
        self.rnn, self.linear = nn.RNN(9, 20, batch_first=True), nn.Linear(20, 9)

    def forward(self, inputs):
        return self.linear(self.rnn(inputs)[0])


class StockCaptioner(nn.Module):
    def __init__(self):
        super().__init__()
        self.visual, self.words = nn.Conv2d(3, WIDTH, 8, 8), nn.Embedding(WORDS, WIDTH)
        self.decoder = nn.TransformerDecoder(nn.TransformerDecoderLayer(WIDTH, HEADS, 48, batch_first=True), 2)
        self.fc = nn.Linear(WIDTH, WORDS)

    def forward(self, images, captions):
        return self.fc(self.decoder(self.words(captions), self.visual(images).flatten(2).transpose(1, 2)))


class WrittenCaptioner(nn.Module):
    def __init__(self):
        super().__init__()

        def block():
            own = box(qkv=nn.Linear(WIDTH, 3 * WIDTH), proj=nn.Linear(WIDTH, WIDTH))
            cross = box(q=nn.Linear(WIDTH, WIDTH), kv=nn.Linear(WIDTH, 2 * WIDTH), proj=nn.Linear(WIDTH, WIDTH))
            mlp = nn.Sequential(nn.Linear(WIDTH, 48), nn.ReLU(), nn.Linear(48, WIDTH))
            return box(attn=own, xattn=cross, mlp=mlp, norms=repeated(lambda: nn.LayerNorm(WIDTH), 3))

        self.patch_embed, self.token_embed = nn.Conv2d(3, WIDTH, 8, 8), nn.Embedding(WORDS, WIDTH)
        self.blocks, self.to_logits = repeated(block), nn.Linear(WIDTH, WORDS)

    def forward(self, image, text):
        context, x = self.patch_embed(image).flatten(2).transpose(1, 2), self.token_embed(text)
        for block in self.blocks:
            x = block.norms[0](x + block.attn.proj(attend(*block.attn.qkv(x).chunk(3, -1))))
            x = block.norms[1](x + block.xattn.proj(attend(block.xattn.q(x), *block.xattn.kv(context).chunk(2, -1))))
            x = block.norms[2](x + block.mlp(x))
        return self.to_logits(x)


class SeparateWaveNet(nn.Module):
    def __init__(self):
        super().__init__()
        self.start_conv = nn.Conv1d(1, 12, 1)
        self.filter_convs = nn.ModuleList(nn.Conv1d(12, 12, 3, padding=2**n, dilation=2**n) for n in range(3))
        self.gate_convs = nn.ModuleList(nn.Conv1d(12, 12, 3, padding=2**n, dilation=2**n) for n in range(3))
        self.residual_convs, self.skip_convs = (repeated(lambda: nn.Conv1d(12, 12, 1), 3) for _ in range(2))
        self.end_conv = nn.Conv1d(12, 5, 1)

    def forward(self, x):
        x, skips = self.start_conv(x), 0
        for n in range(3):
            y = self.filter_convs[n](x).tanh() * self.gate_convs[n](x).sigmoid()
            skips = skips + self.skip_convs[n](y)
            x = x + self.residual_convs[n](y)
        return self.end_conv(skips + x)


class FusedWaveNet(nn.Module):
    def __init__(self):
        super().__init__()
        self.start = nn.Conv1d(1, 12, 1)
        self.in_layers = nn.ModuleList(nn.Conv1d(12, 24, 3, padding=2**n, dilation=2**n) for n in range(3))
        self.res_skip_layers, self.end = repeated(lambda: nn.Conv1d(12, 24, 1), 3), nn.Conv1d(12, 5, 1)

    def forward(self, audio):
        x, output = self.start(audio), 0
        for dilated, pointwise in zip(self.in_layers, self.res_skip_layers, strict=True):
            signal, gate = dilated(x).chunk(2, 1)
            residual, skip = pointwise(signal.tanh() * gate.sigmoid()).chunk(2, 1)
            x, output = x + residual, output + skip
        return self.end(output + x)
