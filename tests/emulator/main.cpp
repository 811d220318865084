// Reads a job from standard input (see `_job` in launch.py), runs it, and writes every buffer to standard output.
#include <unistd.h>

#include <cstdio>
#include <vector>

#include "state.h"

using namespace machine;

namespace {

void read_bytes(void* to, size_t bytes) {
    if (fread(to, 1, bytes, stdin) != bytes) fail("the job is cut short");
}

Word read_word() {
    Word word;
    read_bytes(&word, sizeof word);
    return word;
}

}  // namespace

int main() {
    const bool backwards = read_word();
    const unsigned char poison = read_word();
    std::vector<Word> words(read_word());
    read_bytes(words.data(), words.size() * sizeof(Word));

    std::vector<std::pair<unsigned char*, size_t>> contents(read_word());
    for (auto& [start, bytes] : contents) {
        const Word position = read_word(), use = read_word(), offset = read_word();
        bytes = read_word();
        const char* kinds[] = {"input", "updated input", "output", "scratch", "fault flag"};
        start = allocate(std::string(kinds[use]) + " (argument " + std::to_string(position) + ")", Use(use), bytes, offset);
        read_bytes(start, bytes);
        words[position] += Word(start);
    }

    for (int kernel = 0, kernels = read_word(); kernel < kernels; ++kernel) {
        Launch launch;
        read_bytes(&launch, sizeof launch);
        run(kernel, launch, words.data(), backwards, poison);
    }
    check_outputs_written();
    for (auto [start, bytes] : contents) fwrite(start, 1, bytes, stdout);
    fflush(stdout);
    _exit(0);
}
