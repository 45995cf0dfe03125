"""The CTC likelihood of a text over a range of frames, summed over every tokenization of the text.

Axes: T frames, V tokens, N spans, P positions between the characters of the spans' texts, S CTC states.
Each position has one state for the blank, and one for each token that can end there.
"""

from collections.abc import Sequence

import numpy as np

from fl_app.models.alphabet import Alphabet, WordSpan

_SPAN_BATCH_SIZE = 512

# Token id, start position, end position, and the state before it that has the same token (-1 if none has).
type _State = tuple[int, int, int, int]


def compute_log_likelihoods(
    alphabet: Alphabet, log_probs_TV: np.ndarray, spans: Sequence[WordSpan]
) -> np.ndarray:
    """Return the log-likelihood of each span's text. Word boundaries are ignored in text and frames."""
    log_probs_TV = log_probs_TV.astype(np.float32, "C")
    blank = alphabet.blank_id
    log_probs_TV[:, blank] = np.logaddexp(log_probs_TV[:, blank], log_probs_TV[:, alphabet.delimiter_id])
    probs_TV, scores = np.exp(log_probs_TV, out=log_probs_TV), np.empty(len(spans))
    states_by_text = {text: np.array(_list_states(alphabet, text)) for text in {span[0] for span in spans}}
    order = np.argsort([first - stop for _, first, stop in spans])
    for start in range(0, len(spans), _SPAN_BATCH_SIZE):
        batch = order[start : start + _SPAN_BATCH_SIZE]
        texts, first_frames, stop_frames = zip(*(spans[index] for index in batch.tolist()), strict=True)
        states = [states_by_text[text] for text in texts]
        scores[batch] = _run_forward_pass(probs_TV, states, np.array(first_frames), np.array(stop_frames))
    return scores


def _list_states(alphabet: Alphabet, text: str) -> list[_State]:
    """Return the states in order of end position. The last one is the blank after the whole text."""
    text, ids_by_text = text.replace(" ", ""), alphabet.ids_by_text
    states: list[_State] = []
    state_indices: dict[tuple[int, int], int] = {}  # By end position and token id.
    for end in range(len(text) + 1):
        for start in range(max(end - alphabet.max_token_length, 0), end):
            for token_id in ids_by_text.get(text[start:end], ()):
                state_indices[end, token_id] = len(states)
                states.append((token_id, start, end, state_indices.get((start, token_id), -1)))
        states.append((alphabet.blank_id, end, end, len(states)))
    return states


def _run_forward_pass(
    probs_TV: np.ndarray, states: Sequence[np.ndarray], first_frame_N: np.ndarray, stop_frame_N: np.ndarray
) -> np.ndarray:
    """The spans are sorted longest first, so the active spans always have the leading states."""
    state_count_N, frame_count_N = np.array(list(map(len, states))), stop_frame_N - first_frame_N
    state_stop_N = state_count_N.cumsum()
    first_state_N = state_stop_N - state_count_N
    token_S, start_S, end_S, same_token_S = np.concatenate(states).T
    position_count_N = end_S[state_stop_N - 1] + 1
    position_stop_N = position_count_N.cumsum()
    first_position_S = (position_stop_N - position_count_N).repeat(state_count_N)
    start_S, end_S = start_S + first_position_S, end_S + first_position_S
    same_token_S = np.where(same_token_S < 0, -1, same_token_S + first_state_N.repeat(state_count_N))
    prob_index_S = (first_frame_N * probs_TV.shape[1]).repeat(state_count_N) + token_S
    # Linear float64 avoids a logarithm per step, and underflows only at exp(-700), below any useful score.
    alpha_S = np.zeros(len(token_S) + 1)  # Index -1 stays 0.
    alpha_S[first_state_N] = 1
    for step in range(frame_count_N[0]):
        active = slice(state_stop_N[np.count_nonzero(frame_count_N > step) - 1])
        current_S = alpha_S[active]
        total_P = np.bincount(end_S[active], current_S)
        # CTC merges repeats, so a token cannot directly follow itself.
        current_S += total_P.take(start_S[active]) - alpha_S.take(same_token_S[active])
        current_S *= probs_TV[step:].take(prob_index_S[active])
    return np.log(np.bincount(end_S, alpha_S[:-1])[position_stop_N - 1].clip(1e-300))
