# Sets `result` to the architectures to build for cards of these compute capabilities, such as "8.6".
# `gpu_codes` is what `nvcc --list-gpu-code` prints.
function(choose_cuda_architectures result capabilities gpu_codes)
  set(architectures "")
  foreach(capability ${capabilities})
    string(REPLACE "." "" number ${capability})
    if(number EQUAL 90)
      list(APPEND architectures 90a-real)
    elseif(number GREATER_EQUAL 75 AND gpu_codes MATCHES "sm_${number}(\n|$)")
      list(APPEND architectures ${number})
    elseif(number GREATER 80)
      list(APPEND architectures 80)  # The card is newer than nvcc, so its driver compiles this code's PTX.
    else()
      list(APPEND architectures 75)
    endif()
  endforeach()
  if(NOT architectures)
    # Built in a container or on a login node, for any card. Code for 7.5 alone would have no bf16.
    set(architectures 75-real 80 90a-real)
  endif()
  list(REMOVE_DUPLICATES architectures)
  set(${result} ${architectures} PARENT_SCOPE)
endfunction()
