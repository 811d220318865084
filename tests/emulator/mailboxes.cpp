// Mailboxes: barriers in shared memory that count the bytes which other blocks of the cluster deliver.
//
// A device does not know which use of a mailbox a word was meant for. Here it is the sender's own next use, and a word
// that could arrive during an earlier one is reported.
#include <algorithm>
#include <cstring>
#include <deque>
#include <vector>

#include "state.h"

namespace machine {
namespace {

struct Mailbox {
    const void* address;
    Moment opened;
    uint32_t completed = 0, bytes = 0;
    bool is_expected = false;
    Knowledge carried = {}, delivered = {};
    std::vector<uint32_t> received;  // uses, per thread
    std::vector<Moment> last_receipts;
};

std::deque<Mailbox> mailboxes;

uint32_t number_of(const void* address, int line) {
    const auto found = std::find_if(mailboxes.begin(), mailboxes.end(), [&](auto& box) { return box.address == address; });
    const bool is_announced = found != mailboxes.end() && now().cluster_waits > found->opened.cluster_arrivals;
    if (!is_announced) fail("kernel.cu:%d: a mailbox is used before it is known to be open", line);
    return found - mailboxes.begin();
}

void learn(Knowledge& to, const Knowledge& from) {
    for (size_t rank = 0; rank < to.size(); ++rank) to[rank] = std::max(to[rank], from[rank]);
}

}  // namespace

void open_mailbox(void* address, int line) {
    const bool is_open = std::any_of(mailboxes.begin(), mailboxes.end(), [&](auto& box) { return box.address == address; });
    if (is_open || uintptr_t(address) % 8) fail("kernel.cu:%d: a mailbox is opened twice, or misaligned", line);
    Mailbox& box = mailboxes.emplace_back(Mailbox{address, now()});
    box.received.resize(place.threads.x);
    box.last_receipts.resize(place.threads.x);
}

void send_word(void* to, unsigned rank, void* own_mailbox, unsigned word, int line) {
    const uint32_t use = mailboxes[number_of(own_mailbox, line)].received[place.thread.x];
    const uint32_t number = number_of(in_block(own_mailbox, rank), line);
    Mailbox& box = mailboxes[number];
    if (use != box.completed || (use && (box.received[0] < use || !precedes(box.last_receipts[0], now()))))
        fail("kernel.cu:%d: a word may reach the mailbox of rank %u during another use than its own", line, rank);
    if (uintptr_t(to) % 4) fail("kernel.cu:%d: misaligned address", line);
    Moment delivery = now();
    delivery.mailbox = number + 1, delivery.use = use;
    record_delivery(in_block(to, rank), delivery, __builtin_return_address(0));
    memcpy(in_block(to, rank), &word, 4);
    delivery.known[cluster_rank()] = delivery.block_barriers;
    learn(box.carried, delivery.known);
    box.bytes += 4;
}

void receive(void* address, unsigned bytes, unsigned phase, int line) {
    Mailbox& box = mailboxes[number_of(address, line)];
    const uint32_t thread = place.thread.x, use = box.received[thread];
    if (phase != use % 2) fail("kernel.cu:%d: use %u of a mailbox waits for phase %u", line, use, phase);
    for (uint32_t other = 0; thread == 0 && use && other < place.threads.x; ++other)
        if (box.received[other] < use || !precedes(box.last_receipts[other], now()))
            fail("kernel.cu:%d: thread %u may miss a phase of a mailbox, with no barrier between two uses", line, other);
    box.is_expected |= thread == 0;
    wait_until("mailbox", line, [&] {
        if (box.completed == use && box.bytes > bytes) fail("kernel.cu:%d: more than %u bytes arrive", line, bytes);
        if (box.completed == use && box.is_expected && box.bytes == bytes)
            ++box.completed, box.bytes = 0, box.is_expected = false, box.delivered = box.carried;
        return box.completed > use;
    });
    ++box.received[thread];
    learn(now().known, box.delivered);
    box.last_receipts[thread] = now();
    moment_number() = 0;
}

// Another sender need only find the use over: the receiver's reads are checked against its write in turn.
bool has_arrived(const Moment& delivery) {
    const Mailbox& box = mailboxes[delivery.mailbox - 1];
    return (box.opened.block == now().block ? box.received[place.thread.x] : box.completed) > delivery.use;
}

void close_mailboxes() {
    for (const Mailbox& box : mailboxes)
        if (box.bytes) fail("block %u may exit while words are on their way to it", box.opened.block);
    mailboxes.clear();
}

}  // namespace machine
