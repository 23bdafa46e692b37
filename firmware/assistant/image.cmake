# Has the host's command make what an image holds, in ${image_dir}: the plan, the system prompt's
# prefix file and the self-test's answer.
set(default_system_file ${CMAKE_CURRENT_LIST_DIR}/system.txt)
set(THIMBLE_IMAGE_SYSTEM_FILE ${default_system_file} CACHE FILEPATH "The system prompt")
set(THIMBLE_IMAGE_TOKENIZER "" CACHE FILEPATH "The tokenizer, if the model is a llama2.c checkpoint")
set(THIMBLE_IMAGE_KV auto CACHE STRING "As for --kv-quant")
# Left empty, these get defaults that suit the model.
set(THIMBLE_IMAGE_CONTEXT "" CACHE STRING "Tokens of system prompt, question and answer")
set(THIMBLE_IMAGE_BATCH "" CACHE STRING "The most tokens that are evaluated together")
set(THIMBLE_IMAGE_STEP_WORK "" CACHE STRING "The most multiply-adds in one step, or 0 for no limit")
set(THIMBLE_IMAGE_MAX_TOKENS "" CACHE STRING "The longest answer")

foreach(setting THIMBLE_COMMAND THIMBLE_IMAGE_SYSTEM_FILE)
  if(NOT EXISTS "${${setting}}" OR IS_DIRECTORY "${${setting}}")
    message(FATAL_ERROR "${setting} is '${${setting}}', and there is no such file.")
  endif()
endforeach()

# Leaves the command's result in `json`.
function(run_thimble)
  run_host_thimble(${ARGN} --kv-quant ${THIMBLE_IMAGE_KV})
  set(json "${json}" PARENT_SCOPE)
endfunction()

file(MAKE_DIRECTORY ${image_dir})
set(tokenizer "")
if(THIMBLE_IMAGE_TOKENIZER)
  set(tokenizer --tokenizer ${THIMBLE_IMAGE_TOKENIZER})
endif()
# The first call packs the model if need be, with every thread.
run_thimble(plan ${THIMBLE_IMAGE_MODEL} ${tokenizer})
string(JSON model GET "${json}" model_file)
file(CREATE_LINK ${model} ${image_dir}/model.thimble SYMBOLIC)

string(JSON models_context GET "${json}" ctx)
string(JSON chat_format GET "${json}" chat_format)
if(chat_format STREQUAL none)
  set(chats 0)
  # Such a model is mostly tiny. Its prompts are short, and it writes until its text ends.
  set(default_context 512)
  set(default_batch 4)
  set(default_max_tokens 1000000)
else()
  set(chats 1)
  set(default_context 384)
  set(default_batch 32)
  set(default_max_tokens 128)
endif()
if(models_context LESS default_context)
  set(default_context ${models_context})
endif()
thimble_number_setting(THIMBLE_IMAGE_CONTEXT ${default_context} 1 1000000)
thimble_number_setting(THIMBLE_IMAGE_BATCH ${default_batch} 1 1000000)
thimble_number_setting(THIMBLE_IMAGE_MAX_TOKENS ${default_max_tokens} 1 1000000)
set(model_and_context ${model} --ctx ${THIMBLE_IMAGE_CONTEXT})

# Writes the system prompt and its prefix file.
function(write_system_files)
  # The image takes the text as it is, so what the command would change in it is changed for both.
  file(READ ${THIMBLE_IMAGE_SYSTEM_FILE} mark LIMIT 3 HEX)
  set(skipped 0)
  if(mark MATCHES "^(fffe|feff)")
    message(FATAL_ERROR "${THIMBLE_IMAGE_SYSTEM_FILE} is UTF-16. Save it as UTF-8.")
  elseif(mark STREQUAL efbbbf)
    set(skipped 3)
  endif()
  file(READ ${THIMBLE_IMAGE_SYSTEM_FILE} system OFFSET ${skipped})
  string(REGEX REPLACE "\r\n?" "\n" system "${system}")
  file(WRITE ${image_dir}/system.txt "${system}")
  # The image answers without thinking, which in some chat formats changes the system prompt.
  run_thimble(prefix build ${model_and_context} --system-file ${image_dir}/system.txt --no-thinking
              -o ${image_dir}/system.prefix)
endfunction()

if(chats)
  write_system_files()
  # A short context plans no checkpoint, and a recomputed prefix is pinned with one.
  run_thimble(plan ${model_and_context})
  string(JSON checkpoints GET "${json}" checkpoints)
  if(checkpoints EQUAL 0)
    set(checkpoints 1)
  endif()
  # One block more than the context, so that a question still fits when a damaged prefix has been
  # recomputed and its last block is copied.
  math(EXPR cache_tokens "${THIMBLE_IMAGE_CONTEXT} + 32")
  set(room_for_reuse --cache-tokens ${cache_tokens} --checkpoints ${checkpoints})
else()
  file(REAL_PATH ${THIMBLE_IMAGE_SYSTEM_FILE} given_file)
  file(REAL_PATH ${default_system_file} default_file)
  if(NOT given_file STREQUAL default_file)
    message(FATAL_ERROR "The model has no chat format, so it takes no system prompt.")
  endif()
  file(WRITE ${image_dir}/system.txt "")
  file(WRITE ${image_dir}/system.prefix "")
  set(room_for_reuse --checkpoints 0)
endif()

# A large vocabulary or context has pieces of work that the first of these limits cannot hold.
foreach(limit 4000000 8000000 16000000 32000000 64000000 128000000 256000000)
  execute_process(
    COMMAND ${THIMBLE_COMMAND} plan ${model_and_context} --kv-quant ${THIMBLE_IMAGE_KV}
            --step-work ${limit}
    RESULT_VARIABLE status OUTPUT_QUIET ERROR_QUIET)
  set(default_step_work ${limit})
  if(status EQUAL 0)
    break()
  endif()
endforeach()
thimble_number_setting(THIMBLE_IMAGE_STEP_WORK ${default_step_work} 0 4000000000)
set(step_limit "")
if(THIMBLE_IMAGE_STEP_WORK GREATER 0)
  set(step_limit --step-work ${THIMBLE_IMAGE_STEP_WORK})
endif()
# A small processor is bound by arithmetic, so drafts do not pay.
run_thimble(plan ${model_and_context} ${room_for_reuse} ${step_limit} --batch ${THIMBLE_IMAGE_BATCH}
  --threads 1 --draft 0 --header ${image_dir}/plan.h)

set(self_test_prompt "Hello, world")
set(self_test_tokens 2)
run_thimble(run ${model_and_context} --raw -p ${self_test_prompt} -n ${self_test_tokens} --temp 0
  --ignore-end)
string(JSON self_test_hash GET "${json}" logits_hash)
configure_file(${CMAKE_CURRENT_LIST_DIR}/image.h.in ${image_dir}/image.h @ONLY)

set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS
  ${model} ${THIMBLE_COMMAND} ${THIMBLE_IMAGE_SYSTEM_FILE})
