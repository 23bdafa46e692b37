// The C API: indexes.
#include "runtime/api/encoder_calls.hpp"
#include "runtime/search/searcher.hpp"

using namespace thimble::core;  // NOLINT(google-build-using-namespace)

thimble_status thimble_index_open(thimble_index* index, const void* data, size_t size,
                                  thimble_error* error) {
  return answer(error, [&] { return IndexHandle::open(index, data, size); });
}

thimble_status thimble_index_verify(thimble_index* index, bool* done, thimble_error* error) {
  return answer(error, [&] { return verify_step(IndexHandle::unwrap(index), done); });
}

thimble_status thimble_index_plan(const thimble_index* index, const thimble_options* options,
                                  uint64_t* arena_bytes, thimble_error* error) {
  return answer(error, [&]() -> Status {
    const Index* opened = IndexHandle::unwrap(index);
    THIMBLE_TRY(require(opened, arena_bytes));
    return plan_arena<Searcher>(*opened, options, *arena_bytes);
  });
}

thimble_status thimble_search(const thimble_index* index, const thimble_options* options,
                              const thimble_memory* memory, const thimble_question* question,
                              thimble_answer* found, thimble_error* error) {
  return answer(error, [&]() -> Status {
    const Index* opened = IndexHandle::unwrap(index);
    thimble_question asked{};
    std::string_view text;
    std::string_view earlier;
    THIMBLE_TRY(require(opened));
    THIMBLE_TRY(read_struct(question, asked));
    THIMBLE_TRY(read_text(asked.text, text));
    THIMBLE_TRY(read_text(asked.earlier, earlier));
    if (std::isnan(asked.strictness)) return invalid("the strictness is not a number");
    return write_struct(found, [&](thimble_answer& out) -> Status {
      const auto search = [&](Searcher& searcher) -> Status {
        THIMBLE_TRY(searcher.set_heartbeat({asked.heartbeat, asked.heartbeat_user}));
        return searcher.search(text, earlier, out);
      };
      THIMBLE_TRY(in_arena<Searcher>(opened->file, *opened, options, memory, search));
      out.answered = static_cast<double>(out.score) >= asked.strictness;
      return {};
    });
  });
}
