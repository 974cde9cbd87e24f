/* SPDX-License-Identifier: BSD-3-Clause */
/* `moonlane capture`: packets from the running daemon, as pcapng. Main thread. */
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <limits.h>
#include <poll.h>
#include <signal.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "moonlane/cli/cli.h"
#include "moonlane/config/config.h"
#include "moonlane/util/log.h"
#include "moonlane/util/unix_socket.h"
#include "moonlane/util/word.h"
#include "pcapng.h"

#include <pcap/pcap.h> /* after linux/filter.h, whose macros it then leaves alone */

#define OWNER_ONLY 0600

struct recording {
	FILE *out;
	unsigned int limit; /* 0 for none */
	uint64_t captured, missed;
	size_t start, end; /* of what is unread in `input` */
	uint8_t input[256 << 10];
};

static int daemon_socket = -1;

static uint32_t sides_parse(const struct cli_call *call, char *list)
{
	uint32_t sides = 0;

	while (list) {
		const char *word = strsep(&list, ",");
		unsigned int side = 0;

		while (side < CAPTURE_SIDE_COUNT && strcmp(word, pcapng_side_names[side]) != 0)
			side++;
		if (side == CAPTURE_SIDE_COUNT)
			cli_usage_error(call, "%s is no side; choose clear, encrypted or drops",
					word_quote(word).text);
		sides |= 1U << side;
	}
	return sides;
}

/*
 * Compiles the filter in the client, since names in it may need a look-up that would block the
 * daemon.
 */
static void filter_compile(const struct cli_call *call, struct capture_request *request)
{
	static char text[8192];
	struct bpf_program program;
	char problem[PCAP_ERRBUF_SIZE] = "";
	size_t len = 0;
	pcap_t *pcap;

	for (int i = 1; i < call->word_count && len < sizeof(text); i++)
		len += (size_t)snprintf(text + len, sizeof(text) - len, "%s ", call->words[i]);
	if (len >= sizeof(text))
		cli_usage_error(call, "the filter is too long");
	pcap = pcap_open_dead(DLT_LINUX_SLL, CAPTURE_SNAP_MAX);
	if (pcap && pcap_compile(pcap, &program, text, true, PCAP_NETMASK_UNKNOWN) == 0) {
		request->filter_len = program.bf_len;
		memcpy(request->filter, program.bf_insns,
		       MIN(program.bf_len, CAPTURE_FILTER_MAX) * sizeof(request->filter[0]));
		pcap_freecode(&program);
	} else {
		snprintf(problem, sizeof(problem), "%s", pcap ? pcap_geterr(pcap) : "no memory");
	}
	if (pcap)
		pcap_close(pcap);
	if (problem[0])
		cli_usage_error(call, "bad filter: %s; see pcap-filter(7)", problem);
	if (request->filter_len > CAPTURE_FILTER_MAX)
		cli_usage_error(call, "the filter is too long");
}

static bool daemon_connect(const char *config_path)
{
	struct config *config = config_load(config_path, CONFIG_MACHINE, stderr);
	char path[PATH_MAX];

	if (!config)
		return false;
	snprintf(path, sizeof(path), "%s/" CAPTURE_SOCKET, config->runtime_dir);
	config_free(config);
	daemon_socket = unix_connect(path, 0);
	if (daemon_socket < 0)
		log_error("cannot reach the daemon on %s: %s; %s", path, strerror(-daemon_socket),
			  daemon_socket == -EACCES ? "run as root"
						   : "start it with `moonlane run`");
	return daemon_socket >= 0;
}

static bool daemon_agrees(const struct capture_request *request)
{
	struct capture_record answer;

	/* A busy daemon answers and closes without reading, so ignore a failed send. */
	send(daemon_socket, request, sizeof(*request), MSG_NOSIGNAL);
	if (recv(daemon_socket, &answer, sizeof(answer), MSG_WAITALL) != sizeof(answer))
		log_error("the daemon did not answer; see its log");
	else if (answer.kind == CAPTURE_BUSY)
		log_error("another capture is running: end it first; one can take several sides");
	else if (answer.kind != CAPTURE_STARTED)
		log_error("the daemon refuses this filter: one that loops, as `protochain` does, "
			  "could stall the data path");
	else
		return true;
	return false;
}

/*
 * Replaces a regular file, since another user may have the old one open. Pipes and devices are
 * opened as they are.
 */
static int file_open(const char *path)
{
	struct stat status;
	int fd;

	if (lstat(path, &status) == 0 && S_ISREG(status.st_mode) && unlink(path) != 0)
		return -1;
	fd = open(path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, OWNER_ONLY);
	if (fd >= 0 || errno != EEXIST)
		return fd;
	fd = open(path, O_WRONLY | O_CLOEXEC);
	if (fd < 0 ||
	    (fstat(fd, &status) == 0 && (S_ISFIFO(status.st_mode) || S_ISCHR(status.st_mode))))
		return fd;
	close(fd);
	errno = ELOOP;
	return -1;
}

static FILE *output_open(const char *path)
{
	int fd = path ? file_open(path) : dup(STDOUT_FILENO);
	struct stat status;
	FILE *out = NULL;

	if (fd >= 0 && fstat(fd, &status) == 0 &&
	    (!S_ISREG(status.st_mode) || fchmod(fd, OWNER_ONLY) == 0))
		out = fdopen(fd, "w");
	if (out)
		return out;
	log_error("cannot write to %s: %s; name another file with --write",
		  path ? path : "standard output",
		  errno == ELOOP ? "it is a link, or no plain file" : strerror(errno));
	if (fd >= 0)
		close(fd);
	return NULL;
}

/* The daemon then sends what is left, and its count. A second signal ends this process. */
static void on_signal(int number UNUSED)
{
	int error = errno;

	shutdown(daemon_socket, SHUT_WR);
	errno = error;
}

static void signals_catch(void)
{
	const struct sigaction action = { .sa_handler = on_signal,
					  .sa_flags = SA_RESTART | SA_RESETHAND };

	sigaction(SIGINT, &action, NULL);
	sigaction(SIGTERM, &action, NULL);
	signal(SIGPIPE, SIG_IGN);
}

/* Makes `len` bytes ready. Returns 0, -EPIPE if our reader has gone, or another negative errno. */
static int input_await(struct recording *recording, size_t len)
{
	while (recording->end - recording->start < len) {
		struct pollfd waits[] = { { daemon_socket, POLLIN, 0 },
					  { fileno(recording->out), 0, 0 } };
		ssize_t got;

		recording->end -= recording->start;
		memmove(recording->input, recording->input + recording->start, recording->end);
		recording->start = 0;
		if (fflush(recording->out) != 0)
			return -errno;
		if (poll(waits, ARRAY_SIZE(waits), -1) < 0)
			continue;
		if (waits[1].revents)
			return -EPIPE;
		got = recv(daemon_socket, recording->input + recording->end,
			   sizeof(recording->input) - recording->end, 0);
		if (got <= 0)
			return -ECONNRESET;
		recording->end += (size_t)got;
	}
	return 0;
}

static int packets_record(struct recording *recording)
{
	while (!recording->limit || recording->captured < recording->limit) {
		struct capture_record record;
		int error = input_await(recording, sizeof(record));

		if (error)
			return error;
		memcpy(&record, recording->input + recording->start, sizeof(record));
		recording->start += sizeof(record);
		if (record.kind == CAPTURE_ENDED) {
			recording->missed = record.missed;
			break;
		}
		if (record.len > CAPTURE_SNAP_MAX || record.reason >= DROP_COUNT)
			return -ECONNRESET;
		error = input_await(recording, record.len);
		if (error)
			return error;
		pcapng_packet(recording->out, &record, recording->input + recording->start);
		if (ferror(recording->out))
			return -errno;
		recording->start += record.len;
		recording->captured++;
		recording->missed += record.missed;
	}
	return 0;
}

static int recording_run(struct recording *recording, unsigned int snap_len)
{
	int error;

	signals_catch();
	pcapng_start(recording->out, snap_len);
	fputs("capturing; end with Ctrl-C\n", stderr);
	error = packets_record(recording);
	close(daemon_socket);
	if (fclose(recording->out) != 0 && !error)
		error = -errno;
	fprintf(stderr, "%" PRIu64 " packets captured, %" PRIu64 " missed\n", recording->captured,
		recording->missed);
	if (!error || error == -EPIPE)
		return EXIT_SUCCESS;
	if (error == -ECONNRESET)
		log_error("the daemon has ended the capture; see its log");
	else
		log_error("cannot write the capture: %s", strerror(-error));
	return EXIT_FAILURE;
}

int command_capture(struct cli_call *call)
{
	static struct recording recording;
	struct capture_request request = { .snap_len = CAPTURE_SNAP_MAX };
	const char *config_path, *path = "-";
	const struct cli_option options[] = {
		{ "write", "FILE", "write there, and not to standard output", .text = &path,
		  .letter = 'w' },
		{ "count", "N", "end after N packets", .number = &recording.limit, .min = 1,
		  .max = UINT_MAX, .letter = 'n' },
		{ "snaplen", "BYTES", "keep only so much of each packet",
		  .number = &request.snap_len, .min = CAPTURE_SNAP_MIN, .max = CAPTURE_SNAP_MAX,
		  .letter = 's' },
		{ 0 },
	};

	cli_parse(call, &(struct cli_syntax){
				.config = &config_path,
				.options = options,
				.operands = "SIDE[,SIDE]... [FILTER]",
				.operands_min = 1,
				.operands_max = INT_MAX,
				.details = "A SIDE is clear, encrypted or drops. FILTER is as in "
					   "pcap-filter(7). For example:\n"
					   "  moonlane capture clear icmp | tcpdump -nlr -",
			});
	request.sides = sides_parse(call, call->words[0]);
	filter_compile(call, &request);
	if (strcmp(path, "-") == 0)
		path = NULL;
	if (!path && isatty(STDOUT_FILENO))
		cli_usage_error(call, "pcapng is not for a terminal: add --write FILE, or "
				      "`| tcpdump -nlr -`");
	if (!daemon_connect(config_path) || !daemon_agrees(&request))
		return EXIT_FAILURE;
	recording.out = output_open(path);
	return recording.out ? recording_run(&recording, request.snap_len) : EXIT_FAILURE;
}
