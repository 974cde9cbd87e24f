/* SPDX-License-Identifier: BSD-3-Clause */
/* Hands packets back to rx to be sealed: those for another peer, and ICMP errors. tx stage. */
#include "datapath/answer.h"
#include "tx.h"

void tx_hairpin(struct tx *tx, struct rte_mbuf *buffer)
{
	if (pipe_push(&tx->pipeline->hairpin, buffer))
		tx->hairpinned = true;
	else
		tx_drop(tx, buffer, DROP_OVERLOAD);
}

void tx_refuse(struct tx *tx, const struct peer *peer, struct rte_mbuf *buffer, enum drop reason,
	       enum icmp_error error, unsigned int mtu)
{
	struct rte_mbuf *answer = NULL;

	if (icmp_admit(&tx->icmp_limit, error, buffer_data(buffer), buffer->data_len, tx->now))
		answer = answer_peer(tx->state, tx->counters, peer, buffer, error, mtu);
	if (answer)
		tx_hairpin(tx, answer);
	tx_drop(tx, buffer, reason);
}
