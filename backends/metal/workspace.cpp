#include "backends/metal/workspace.hpp"

#include <algorithm>
#include <bit>
#include <cstring>
#include <limits>

#include "backends/metal/arguments.hpp"

namespace thimble::core::metal {
namespace {

constexpr size_t kAlignment = 64;
constexpr size_t kPlaceUnit = 8;
// Kernels count words, and places count units, in 32 bits.
constexpr uint64_t kLargestBuffer = uint64_t{kElsewhere} * kPlaceUnit;
// At the full context, attention takes this many tokens of a batch at a time.
constexpr uint32_t kPartialTokens = 8;

constexpr DeviceStatus kTooLarge = {DeviceFault::kUnsupported,
                                    "the Metal backend takes no buffer or file of over 16 GiB"};
constexpr DeviceStatus kStrayTile = {DeviceFault::kUnsupported,
                                     "a tile is misaligned, or not in memory that the GPU can use"};

// A recent window is one more.
uint32_t most_parts(const DeviceNeeds& needs) { return ceil_div(needs.context, kPartRows) + 1; }

uint64_t bytes_of(Role role, const DeviceNeeds& needs) {
  const uint64_t blocks = ceil_div(needs.context, kTileTokens);
  const uint64_t queries = uint64_t{needs.heads} * needs.head_size;
  const uint64_t keys = uint64_t{needs.kv_heads} * needs.head_size;
  const uint64_t decoder = needs.weights.empty() ? 0 : 1;
  const uint64_t row = uint64_t{needs.batch} * sizeof(float);
  switch (role) {
    case Role::kArena: return needs.arena_bytes;
    case Role::kKv: return needs.kv_bytes;
    case Role::kTables: return sizeof(Tables);
    case Role::kLayerPlaces: return needs.kv_heads * blocks * sizeof(uint32_t);
    case Role::kModelPlaces:
      return decoder * needs.layers * needs.kv_heads * blocks * sizeof(uint32_t);
    case Role::kNotFinite: return sizeof(uint32_t);
    case Role::kStaging:  // a call's vectors, eight of conditioning and bands, and the blocks'
                          // phases
      return row * std::max(queries, 2 * keys) +
             (8 * keys + blocks * needs.head_size) * sizeof(float);
    case Role::kTileCopies: {
      size_t tile = 0;
      for (const Widths widths : needs.widths) {
        tile = std::max(tile, TileFormat::largest(needs.head_size, widths).bytes());
      }
      return needs.kv_heads * blocks * tile;
    }
    case Role::kResidual:
    case Role::kNormed: return decoder * row * needs.hidden_size;
    case Role::kQueries: return decoder * row * queries;
    case Role::kKeys:
    case Role::kValues: return decoder * row * keys;
    case Role::kPrepared: return row * needs.heads * (2 * needs.head_size + kTrailer);
    case Role::kPartials:
      return uint64_t{std::min(needs.batch, kPartialTokens)} * most_parts(needs) * needs.heads *
             (needs.head_size + kTrailer) * sizeof(float);
    case Role::kAttended: return row * queries;
    case Role::kGate: return decoder * row * needs.ffn_size;
    case Role::kLogits:
      return decoder * std::min(needs.batch, kLogitRows) * needs.vocabulary * sizeof(float);
    case Role::kWeights:
    case Role::kFile: break;
  }
  return 0;
}

// Metal has no empty buffer.
uint64_t allocated_bytes(Role role, const DeviceNeeds& needs) {
  return round_up<uint64_t>(std::max<uint64_t>(bytes_of(role, needs), 1), kAlignment);
}

Role next(Role role) { return static_cast<Role>(static_cast<unsigned>(role) + 1); }

void copy_book(const turboquant::Codebook& from, std::span<Book> books) {
  Book& book = books[from.bits];
  book.unit = from.unit;
  for (unsigned code = 0; code < 1U << from.bits; ++code) {
    book.levels[code] = static_cast<float>(from.level(code));
  }
  std::copy(from.midpoints.begin(), from.midpoints.end(), book.midpoints);
}

Tables make_tables() {
  Tables tables{};
  for (unsigned bits = 2; bits < std::size(tables.books); ++bits) {
    copy_book(*turboquant::codebook(bits), tables.books);
  }
  for (const turboquant::Codebook& book : kBandBooks) copy_book(book, tables.band_books);
  static_assert(sizeof tables.band_stretches == sizeof BandEncoder::kStretches);
  std::ranges::copy(BandEncoder::kStretches, tables.band_stretches);
  tables.band_weighted_share = BandEncoder::kWeightedShare;
  static_assert(sizeof tables.stretches == sizeof turboquant::kStretches);
  std::copy(turboquant::kStretches.begin(), turboquant::kStretches.end(), tables.stretches);
  std::copy(kTableLevels.begin(), kTableLevels.end(), tables.weight_levels);
  for (const WeightType type : kWeightTypes) {
    const unsigned bits = weight_bits(type);
    for (unsigned code = 0; has_row_scales(type) && code < 1U << bits; ++code) {
      tables.row_levels[bits][code] = static_cast<float>(weight_level(type, code));
    }
  }
  return tables;
}

}  // namespace

uint64_t Workspace::working_bytes(const DeviceNeeds& needs) {
  uint64_t bytes = 0;
  for (Role role = Role::kTables; role < Role::kWeights; role = next(role)) {
    bytes += allocated_bytes(role, needs);
  }
  return bytes;
}

DeviceStatus Workspace::reserve(const DeviceNeeds& needs) {
  release();
  DeviceStatus status = share(Role::kWeights, needs.weights);
  for (Role role = Role::kArena; status.ok() && role < Role::kWeights; role = next(role)) {
    const uint64_t bytes = allocated_bytes(role, needs);
    status =
        bytes > std::min<uint64_t>(kLargestBuffer, std::numeric_limits<size_t>::max())
            ? kTooLarge
            : device_.allocate(static_cast<size_t>(bytes), buffers_[static_cast<size_t>(role)]);
  }
  if (!status.ok()) {
    release();
    return status;
  }
  needs_ = needs;
  needs_.widths = {};
  store(buffer(Role::kTables).data, make_tables());
  return {};
}

// A buffer that is not copied must be whole pages. The rest of the first and the last is mapped
// too, and no kernel reads it.
DeviceStatus Workspace::share(Role role, std::span<const std::byte> bytes) {
  if (bytes.empty()) return {};
  const size_t page = device_.page_bytes();
  const size_t lead = std::bit_cast<uintptr_t>(bytes.data()) % page;
  const auto size = round_up<uint64_t>(uint64_t{lead} + bytes.size(), page);
  if (size > kLargestBuffer) return kTooLarge;
  return device_.share({bytes.data() - lead, static_cast<size_t>(size)},
                       buffers_[static_cast<size_t>(role)]);
}

void Workspace::release(Role role) {
  if (buffer(role).handle != nullptr) device_.release(buffer(role));
  buffers_[static_cast<size_t>(role)] = {};
}

void Workspace::release() {
  for (size_t i = 0; i < kRoles; ++i) release(static_cast<Role>(i));
  needs_ = {};
  placed_blocks_ = 0;
}

void Workspace::wipe() const {
  for (Role role = Role::kStaging; role < Role::kWeights; role = next(role)) {
    std::fill_n(buffer(role).data, buffer(role).bytes, std::byte{0});
  }
}

uint32_t Workspace::tokens_at_once(uint32_t parts) const {
  return std::min(needs_.batch, kPartialTokens) * most_parts(needs_) / parts;
}

std::optional<size_t> Workspace::offset_in(Role role, const std::byte* data, size_t bytes,
                                           size_t alignment) const {
  const Buffer& whole = buffer(role);
  // The offset wraps round to a large number if `data` is before the buffer.
  const size_t offset = std::bit_cast<uintptr_t>(data) - std::bit_cast<uintptr_t>(whole.data);
  if (offset >= whole.bytes || bytes > whole.bytes - offset || offset % alignment != 0) return {};
  return offset;
}

std::optional<Binding> Workspace::bind_in_place(std::span<const std::byte> bytes) const {
  for (const Role role : {Role::kArena, Role::kWeights}) {
    if (const auto offset = offset_in(role, bytes.data(), bytes.size(), sizeof(float))) {
      return at(role, *offset);
    }
  }
  return {};
}

std::optional<Binding> Workspace::bind(std::span<const std::byte> bytes) {
  // A kernel does not read what is absent, but something has to be bound.
  if (bytes.empty()) return at(Role::kStaging);
  if (const auto binding = bind_in_place(bytes)) return binding;
  const Buffer& staging = buffer(Role::kStaging);
  const size_t offset = staged_;
  if (bytes.size() > staging.bytes - offset) return {};
  std::memcpy(staging.data + offset, bytes.data(), bytes.size());
  staged_ += round_up(bytes.size(), kAlignment);
  return at(Role::kStaging, offset);
}

std::optional<uint32_t> Workspace::place_in(Role role, const std::byte* tile, size_t bytes) const {
  const auto offset = offset_in(role, tile, bytes, kPlaceUnit);
  if (!offset) return {};
  return static_cast<uint32_t>(*offset / kPlaceUnit) | (role == Role::kKv ? 0 : kElsewhere);
}

DeviceStatus Workspace::place_layer(const AttentionJob& job, Range blocks, bool copy) {
  auto* places = reinterpret_cast<uint32_t*>(buffer(Role::kLayerPlaces).data);
  std::byte* spare = buffer(Role::kTileCopies).data;
  for (uint32_t head = 0; head < job.kv_heads; ++head) {
    const size_t bytes = job.codec.format_of(head).bytes();
    for (uint32_t block = blocks.begin; block < blocks.end; ++block) {
      const std::byte* tile = job.tile(head, block);
      auto place = place_in(Role::kKv, tile, bytes);
      if (!place && copy) {
        place = place_in(Role::kTileCopies, spare, bytes);
        if (place) spare = std::copy_n(tile, bytes, spare);
      }
      if (!place) return kStrayTile;
      places[size_t{head} * this->blocks() + block] = *place;
    }
  }
  return {};
}

DeviceStatus Workspace::place_model(const DecoderJob& job) {
  if (job.file_epoch != file_epoch_ || job.file_tiles.empty() != (buffer(Role::kFile).bytes == 0)) {
    release(Role::kFile);
    placed_blocks_ = 0;
    file_epoch_ = job.file_epoch;
    if (const DeviceStatus status = share(Role::kFile, job.file_tiles); !status.ok()) return status;
  }
  auto* places = reinterpret_cast<uint32_t*>(buffer(Role::kModelPlaces).data);
  for (uint32_t block = 0; block < ceil_div(job.positions.end, kTileTokens); ++block) {
    const bool is_written = block >= job.positions.begin / kTileTokens;
    for (uint32_t i = 0; i < needs_.layers * needs_.kv_heads; ++i) {
      const std::byte* tile =
          job.tiles.find(job.tiles.user, i / needs_.kv_heads, i % needs_.kv_heads, block);
      auto place = place_in(Role::kKv, tile, 1);
      if (!place && !is_written) place = place_in(Role::kFile, tile, 1);
      if (!place) {
        placed_blocks_ = 0;
        return kStrayTile;
      }
      uint32_t& entry = places[size_t{i} * blocks() + block];
      // If a block's first tile has not moved, nor have the others. So a token costs one look at
      // each block.
      if (i == 0 && block < placed_blocks_ && entry == *place) break;
      entry = *place;
    }
    placed_blocks_ = std::max(placed_blocks_, block + 1);
  }
  return {};
}

}  // namespace thimble::core::metal
